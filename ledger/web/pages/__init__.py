"""One module for each area of the interface. The application serves the `router` of every module that has one."""
