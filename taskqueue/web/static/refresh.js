// Auto-refresh of a page whose <main> has `data-refresh-seconds`. It needs dashboard.js.
"use strict";

const FOCUSABLE_SELECTOR = "a, button, input, summary, [tabindex]";
const SCROLLABLE_SELECTOR = ".scroll, pre";
const SLOW_RESPONSE_MS = 3000;
const REACTION_TIME_MS = 1000;
const NAVIGATION_TIMEOUT_MS = 30_000;

/** Returns text that identifies `element` across refreshes by its effect, not by its position. */
function getIdentity(element) {
  const { form, tagName, name, value } = element;
  if (form) {
    const action = element.getAttribute("formaction") ?? form.getAttribute("action");
    return JSON.stringify([tagName, action, name, value, element.textContent]);
  }
  const heading = element.closest("section")?.querySelector("h2")?.textContent;
  const target = element.getAttribute("href") ?? element.closest("[id]").id;
  return JSON.stringify([tagName, target, heading]);
}

/** Maps identities to elements. Elements with the same identity are numbered. */
function indexElements(selector, main) {
  const groups = Map.groupBy(queryAll(selector, main), getIdentity);
  return new Map(
    [...groups].flatMap(([identity, group]) =>
      group.map((element, index) => [identity + index, element]),
    ),
  );
}

const measureButtons = (main) =>
  queryAll("button", main).map((button) => ({
    button,
    identity: getIdentity(button),
    box: button.getBoundingClientRect(),
  }));

const isOverlapping = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Briefly disables each button that is where another one was, since a click was meant for that. */
function disableDisplacingButtons(oldButtons, newButtons) {
  for (const { button, identity, box } of newButtons) {
    if (oldButtons.some((old) => isOverlapping(old.box, box) && old.identity !== identity)) {
      button.ariaDisabled = "true";
      setTimeout(() => (button.ariaDisabled = null), REACTION_TIME_MS);
    }
  }
}

function replaceMain(oldMain, newMain) {
  const hadFocus = oldMain.contains(document.activeElement);
  const [focusedIdentity] =
    [...indexElements(FOCUSABLE_SELECTOR, oldMain)].find(
      ([, element]) => element === document.activeElement,
    ) ?? [];
  const scrollPositions = [...indexElements(SCROLLABLE_SELECTOR, oldMain)].map(
    ([identity, element]) => [identity, element.scrollLeft, element.scrollTop],
  );
  const oldButtons = measureButtons(oldMain);
  for (const details of queryAll("details[id]", oldMain)) {
    newMain.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
  }
  oldMain.replaceWith(newMain);
  const scrollables = indexElements(SCROLLABLE_SELECTOR, newMain);
  for (const [identity, left, top] of scrollPositions) {
    scrollables.get(identity)?.scrollTo(left, top);
  }
  disableDisplacingButtons(oldButtons, measureButtons(newMain));
  if (hadFocus) {
    const element = indexElements(FOCUSABLE_SELECTOR, newMain).get(focusedIdentity) ?? newMain;
    element.focus({ preventScroll: true });
  }
}

// Suspension during interaction, and the indicator that reports it.

const liveButton = document.querySelector("#live");
let isPointerDown = false;
let isServerSlow = false;
let submittedAt = -Infinity;

function isEdited(control) {
  if (control.options) {
    const defaultIndex = [...control.options].findIndex((option) => option.defaultSelected);
    return control.selectedIndex > -1 && control.selectedIndex !== Math.max(defaultIndex, 0);
  }
  return ["checkbox", "radio"].includes(control.type)
    ? control.checked !== control.defaultChecked
    : control.value !== control.defaultValue;
}

/** Returns the indicator's text if the user's interaction has paused the refresh. */
function getPauseLabel() {
  if (liveButton.ariaPressed === "false") return "Paused";
  const isInUse = (control) =>
    control === document.activeElement || control.ariaInvalid === "true" || isEdited(control);
  if (queryAll("main :is(input, select, textarea)").some(isInUse)) return "Paused while editing";
  if (!getSelection().isCollapsed) return "Paused while selecting";
  if (document.querySelector("dialog[open]")) return "Paused";
  return null;
}

const isRefreshSuspended = () =>
  document.hidden ||
  isPointerDown ||
  performance.now() - submittedAt < NAVIGATION_TIMEOUT_MS ||
  getPauseLabel();

function updateIndicator() {
  const isFailing = isServerSlow || !document.querySelector("#stale").hidden;
  const pauseLabel = getPauseLabel();
  liveButton.textContent = pauseLabel ?? (isFailing ? "Not updating" : "Live");
  liveButton.classList.toggle("success", !pauseLabel && !isFailing);
  liveButton.classList.toggle("warn", !pauseLabel && isFailing);
}

async function refreshMain(main) {
  const timer = setTimeout(() => {
    isServerSlow = true;
    updateIndicator();
  }, SLOW_RESPONSE_MS);
  let isGone = false; // The resource was deleted, or the session ended.
  const page = await fetchDocumentOrWarn(location.href, ({ type, status }) => {
    isGone = type === "opaqueredirect" || [403, 404].includes(status);
  });
  clearTimeout(timer);
  isServerSlow = false;
  if (isRefreshSuspended()) return;
  if (page) replaceMain(main, page.querySelector("main"));
  else if (isGone) location.reload();
}

async function runRefreshLoop() {
  for (let main; (main = document.querySelector("main[data-refresh-seconds]")); ) {
    liveButton.hidden = false;
    updateIndicator();
    await sleep(1000 * main.dataset.refreshSeconds);
    if (!isRefreshSuspended()) await refreshMain(main);
  }
  liveButton.hidden = true;
}

addEventListener("pointerdown", () => (isPointerDown = true));
for (const eventType of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(eventType, () => (isPointerDown = false));
}
addEventListener("submit", (event) => {
  if (!event.defaultPrevented && event.target.method !== "dialog") submittedAt = performance.now();
});
addEventListener("pageshow", () => (submittedAt = -Infinity));
addEventListener("click", (event) => {
  // `detail` is 0 for the keyboard, whose focus has stayed with its element.
  if (event.detail && event.target.closest("[aria-disabled=true]")) event.preventDefault();
});
for (const eventType of ["selectionchange", "input", "focusin", "focusout"]) {
  document.addEventListener(eventType, updateIndicator);
}
liveButton.addEventListener("click", () => {
  liveButton.ariaPressed = liveButton.ariaPressed === "false";
  updateIndicator();
});
runRefreshLoop();
