// The progress of live runs, and the threshold explorer's slider. The server formats every value.

const POLL_INTERVAL_MS = 1000;

/** Update each run in `list` until none is live. */
async function pollRuns(list) {
  const response = await fetch(list.dataset.progressUrl);
  // Any other response is the page that reports a failed verification or an error.
  if (response.headers.get("content-type") !== "application/json") return location.reload();
  const progressByRun = await response.json();
  const items = [...list.querySelectorAll("[data-run]")];
  for (const item of items) {
    const progress = progressByRun[item.dataset.run];
    const bar = item.querySelector("progress");
    const text = item.querySelector("[data-progress-text]");
    bar.hidden = text.hidden = !progress;
    item.querySelector("[data-ended]").hidden = Boolean(progress);
    if (progress) text.textContent = progress.text;
    if (progress && bar.hasAttribute("max")) bar.value = progress.epoch ?? 0;
  }
  if (items.some((item) => item.dataset.run in progressByRun)) setTimeout(pollRuns, POLL_INTERVAL_MS, list);
}

function replaceThreshold(href, threshold) {
  const url = new URL(href);
  url.searchParams.set("threshold", threshold);
  return url.href;
}

/** Show the values of `step`, which is a SliderStep of pages/threshold_explorer.py. */
function showStep(slider, { threshold, position, description, texts }) {
  slider.ariaValueText = description;
  document.querySelector("#field-threshold").value = threshold;
  for (const element of document.querySelectorAll("[data-text]")) element.textContent = texts[element.dataset.text];
  for (const link of document.querySelectorAll("[data-follows-threshold], .topbar-switches a")) {
    link.href = replaceThreshold(link.href, threshold);
  }
  for (const plot of document.querySelectorAll(".explorer-charts .plot")) {
    const line = [...plot.querySelectorAll(".marker")].at(-1);
    for (const name of ["x1", "x2"]) line.setAttribute(name, `${position}%`);
    line.nextElementSibling.setAttribute("x", `${position}%`);
  }
}

for (const list of document.querySelectorAll("[data-progress-url]")) setTimeout(pollRuns, POLL_INTERVAL_MS, list);

for (const slider of document.querySelectorAll("[data-steps]")) {
  const steps = JSON.parse(slider.dataset.steps);
  slider.addEventListener("input", () => showStep(slider, steps[slider.value]));
  slider.addEventListener("change", () => {
    history.replaceState(null, "", replaceThreshold(location.href, steps[slider.value].threshold));
  });
}
