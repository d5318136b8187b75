// The Back button leads to the task list, since a past confirmation must not be offered again.
"use strict";

addEventListener("pageshow", (event) => {
  const [navigation] = performance.getEntriesByType("navigation");
  if (event.persisted || navigation?.type === "back_forward") {
    location.replace(document.querySelector("#task-list-link").href);
  }
});
