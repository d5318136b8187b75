// The schedule form and the New task form: payload fields, the preview, and drafts.
"use strict";

{
  const DEBOUNCE_MS = 150;
  const form = document.querySelector("#task-form");
  const payloadFields = form.querySelector("#payload-fields");
  const preview = form.querySelector("#preview");
  const getControl = (name) => form.elements.namedItem(name);

  /** Returns the nodes that the server renders for `element`, or null if the request fails. */
  const fetchFragment = async (element, query) => {
    const url = `${element.dataset.url}?${new URLSearchParams(query)}`;
    const response = await fetch(url, { headers: { "X-Refresh": "1" }, redirect: "manual" }).catch(
      () => null,
    );
    if (!response?.ok) return null;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return [...page.body.childNodes];
  };

  // Each handler's inputs are retained, so that selecting it again restores their values.
  const nodesByHandler = new Map();
  const updatePayloadFields = async () => {
    if (!payloadFields.dataset.url) return;
    const handler = getControl("handler").value;
    const nodes = nodesByHandler.get(handler) ?? (await fetchFragment(payloadFields, { handler }));
    const renderedHandler = getControl("rendered_handler").value;
    // After a failed request, submitting the form renders the fields.
    if (!nodes || handler !== getControl("handler").value || handler === renderedHandler) return;
    nodesByHandler.set(renderedHandler, [...payloadFields.childNodes]);
    payloadFields.replaceChildren(...nodes);
  };

  const previewInputs = preview?.dataset.dependsOn.split(" ") ?? [];
  let latestRequestId = 0;
  const updatePreview = async () => {
    if (!preview) return;
    const requestId = ++latestRequestId;
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    if (requestId !== latestRequestId) return;
    const query = [...new FormData(form)].filter(([name]) => previewInputs.includes(name));
    const nodes = await fetchFragment(preview, query);
    if (requestId !== latestRequestId) return;
    preview.replaceChildren(...(nodes ?? ["The next runs couldn't be loaded."]));
  };

  form.addEventListener("input", ({ target }) => {
    if (target.name === "handler") updatePayloadFields();
    if (previewInputs.includes(target.name)) updatePreview();
  });

  // Pages are not cached, so Back would otherwise show an empty form. A draft includes the
  // schedule's version, so that it cannot overwrite a later edit.
  const draftKey = `taskqueue-draft:${location.pathname}${location.search}`;
  const getDraftControls = () =>
    [...form.elements].filter(({ name, type }) => name && (type !== "hidden" || name === "version"));
  const getValueProperty = (control) => (control.type === "checkbox" ? "checked" : "value");

  addEventListener("pagehide", () => {
    const entries = getDraftControls().map((each) => [each.name, each[getValueProperty(each)]]);
    try {
      sessionStorage.setItem(draftKey, JSON.stringify(Object.fromEntries(entries)));
    } catch {
      // Storage is disabled, or the payload exceeds its quota.
    }
  });

  const restoreDraft = async (draft) => {
    getControl("handler").value = draft.handler;
    await updatePayloadFields();
    for (const control of getDraftControls()) {
      const property = getValueProperty(control);
      if (!Object.hasOwn(draft, control.name) || control[property] === draft[control.name]) continue;
      control[property] = draft[control.name];
      control.closest("details")?.setAttribute("open", "");
    }
    updatePreview();
  };

  const browserZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const zones = form.querySelector("[data-use-browser-zone]")?.options ?? [];
  if ([...zones].some((option) => option.value === browserZone)) {
    getControl("timezone").value = browserZone;
    updatePreview();
  }

  if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
    const draft = JSON.parse(sessionStorage.getItem(draftKey));
    if (draft) restoreDraft(draft);
  }
}
