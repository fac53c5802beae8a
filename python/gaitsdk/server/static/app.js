// The page's entry point.

import { renderHealth } from "./health.js";
import { renderPeople, renderPerson } from "./people.js";
import { renderReview } from "./review.js";
import { navigate, registerView, showView } from "./router.js";

registerView("review", renderReview);
registerView("people", renderPeople);
registerView("person", renderPerson, "people");
registerView("health", renderHealth);

for (const button of document.querySelectorAll("nav button")) {
  button.onclick = () => navigate({ view: button.dataset.view });
}
addEventListener("popstate", showView);
showView();
