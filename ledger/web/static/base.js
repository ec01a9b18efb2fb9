// Chart tooltips and the progress of background jobs. Every page works without them.

const POLL_INTERVAL_MS = 300;
const TOOLTIP_MARGIN_PX = 8;

const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", role: "status" });
document.querySelector("main").append(tooltip);
let activeTarget = null;

/** Show the tooltip of `target` beside it, or hide the tooltip if `target` is null. */
function showTooltip(target) {
  activeTarget?.classList.remove("active");
  activeTarget = target;
  tooltip.textContent = target?.dataset.tooltip ?? "";
  if (!target) return;
  target.classList.add("active");
  const box = target.getBoundingClientRect();
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - TOOLTIP_MARGIN_PX;
  const left = Math.min(box.left + (box.width - tooltip.offsetWidth) / 2, maxLeft);
  tooltip.style.left = `${Math.max(TOOLTIP_MARGIN_PX, left)}px`;
  tooltip.style.top = `${Math.max(TOOLTIP_MARGIN_PX, box.top - tooltip.offsetHeight - TOOLTIP_MARGIN_PX)}px`;
}

// Not "pointerover", which also fires when the page scrolls under a resting pointer while the keyboard is in use.
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest("[data-tooltip]");
    if (target !== activeTarget) showTooltip(target);
  });
}
document.addEventListener("focusout", () => showTooltip(null));
document.addEventListener("scroll", () => showTooltip(activeTarget), { passive: true });
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") showTooltip(null);
  if (!event.target.matches(".plot") || event.altKey || event.metaKey) return;
  const targets = [...event.target.querySelectorAll("[data-tooltip]")];
  const index = targets.indexOf(activeTarget);
  const lastIndex = targets.length - 1;
  const nextIndex = { ArrowRight: index + 1, ArrowLeft: index - 1, Home: 0, End: lastIndex }[event.key];
  if (nextIndex === undefined) return;
  event.preventDefault();
  showTooltip(targets[Math.max(0, Math.min(nextIndex, lastIndex))] ?? null);
});

/** Update the progress bar in `element` until its job finishes, then reload the page. */
async function pollJob(element) {
  const response = await fetch(element.dataset.jobUrl);
  const { completed, total, is_finished: isFinished } = await response.json();
  if (isFinished) return location.reload();
  if (total) {
    Object.assign(element.querySelector("progress"), { max: total, value: completed });
    const { format } = new Intl.NumberFormat(document.documentElement.lang);
    element.querySelector("[role=status]").textContent = `${format(completed)} / ${format(total)}`;
  }
  setTimeout(pollJob, POLL_INTERVAL_MS, element);
}

document.querySelectorAll("[data-job-url]").forEach(pollJob);
