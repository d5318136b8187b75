// Every page works without scripts. This one adds confirmations, and functions for the others.
"use strict";

const FETCH_TIMEOUT_MS = 20_000;

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Returns the document at `url`, or shows the stale-page warning and returns null. */
async function fetchDocumentOrWarn(url, onResponse = () => {}) {
  const response = await fetch(url, {
    headers: { "X-Refresh": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(FETCH_TIMEOUT_MS),
  }).catch(() => null);
  if (response) onResponse(response);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  const page = html === null ? null : new DOMParser().parseFromString(html, "text/html");
  document.querySelector("#stale").hidden = Boolean(page);
  return page;
}

// Confirmation of irreversible actions.

document.addEventListener("submit", (event) => {
  const button = event.submitter;
  const dialog = document.querySelector("#confirm");
  if (!button?.dataset.confirm || dialog.returnValue === "yes") return;
  event.preventDefault();
  dialog.querySelector("p").textContent = button.dataset.confirm;
  const confirmButton = dialog.querySelector("[value=yes]");
  confirmButton.textContent = button.textContent;
  confirmButton.classList.toggle("danger", button.classList.contains("danger"));
  dialog.onclose = () => {
    if (dialog.returnValue === "yes") button.form.requestSubmit(button);
    dialog.returnValue = "";
  };
  dialog.showModal();
});

// Task selection.

function updateSelectionControls() {
  const selectAll = document.querySelector("#select-all");
  if (!selectAll) return;
  const checkboxes = queryAll("input[name=id]");
  const selectedCount = checkboxes.filter((checkbox) => checkbox.checked).length;
  selectAll.checked = selectedCount === checkboxes.length;
  selectAll.indeterminate = selectedCount > 0 && !selectAll.checked;
  document.querySelector("#selected-count").textContent = `${selectedCount} selected`;
  for (const button of queryAll("[data-requires-selection]")) button.disabled = !selectedCount;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "select-all") {
    for (const checkbox of queryAll("input[name=id]")) checkbox.checked = target.checked;
  }
  if (target.type === "checkbox") updateSelectionControls();
});
addEventListener("pageshow", updateSelectionControls);

document.querySelector("[aria-invalid=true]")?.focus();

// A form with errors is the response to a POST. Replacing its history entry makes Back request it
// with GET, in place of the browser's resubmission error.
if (document.querySelector("main form[method=post]")) history.replaceState(null, "");
