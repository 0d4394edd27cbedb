// The behaviour of the data- attributes in the templates. page.py receives the events.
//
//   data-event   sends an event on a click or a change: the value, or else the enclosing fields
//   data-fields  groups named controls; with data-live, it sends them on every edit
//   data-submit  names the button that Enter presses
//   data-tab     shows a tab
import { initializeModelForm, updateModelForm } from "./formula.js";

const COPIED_LABEL_MILLISECONDS = 1500;
const openDetails = new Set();
let focusedId = "";

function sendEvent(name, value) {
  Shiny.setInputValue("event", { name, value }, { priority: "event" });
}

function readFields(group) {
  const fields = Object.create(null);
  for (const control of group.querySelectorAll("[name]")) {
    if (control.closest("[data-fields]") !== group || control.disabled) continue;
    if (control.type === "checkbox") {
      fields[control.name] ??= [];
      if (control.checked) fields[control.name].push(control.value);
    } else if (control.type !== "radio" || control.checked) {
      fields[control.name] = control.value;
    }
  }
  return fields;
}

function showTab(tab) {
  for (const sibling of tab.parentElement.children) {
    const isSelected = sibling === tab;
    sibling.setAttribute("aria-selected", isSelected);
    sibling.tabIndex = isSelected ? 0 : -1;
    document.getElementById(sibling.getAttribute("aria-controls")).hidden = !isSelected;
  }
}

function goToTab(id) {
  const tab = document.getElementById(`tab-${id}`);
  if (tab.getAttribute("aria-selected") === "true") return;
  showTab(tab);
  tab.focus();
}

function moveBetweenTabs(event) {
  const tabs = [...event.target.parentElement.children];
  const index = tabs.indexOf(event.target);
  const offsets = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 };
  if (!(event.key in offsets)) return;
  event.preventDefault();
  goToTab(tabs.at(offsets[event.key] % tabs.length).id.slice("tab-".length));
}

async function copyText(button) {
  await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPIED_LABEL_MILLISECONDS);
}

function fitWithMethod(name) {
  const radios = [...document.querySelectorAll("[name=method]")];
  radios.find((radio) => radio.value === name).click();
  sendEvent("fit");
  goToTab("findings");
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { dataset } = button;
  const group = button.closest("[data-fields]");
  if (button.role === "tab") showTab(button);
  if (dataset.tab) goToTab(dataset.tab);
  if (dataset.copy) copyText(button);
  if (dataset.method) fitWithMethod(dataset.method);
  if (dataset.event) sendEvent(dataset.event, button.value || (group && readFields(group)));
  if (button.id === "add-fuzzy-input") handleEdit(button);
});

function handleEdit(control) {
  if (control.dataset.event) return sendEvent(control.dataset.event, control.value);
  const group = control.closest("[data-fields]");
  if (group?.dataset.live === "model") updateModelForm(control);
  if (group?.dataset.live) sendEvent(group.dataset.live, readFields(group));
}

document.addEventListener("input", (event) => handleEdit(event.target));

document.addEventListener("keydown", (event) => {
  if (event.target.role === "tab") moveBetweenTabs(event);
  const buttonId = event.target.closest("[data-submit]")?.dataset.submit;
  if (event.key === "Enter" && buttonId && event.target.matches("input")) {
    document.getElementById(buttonId).click();
  }
});

// Uploads. The capturing listener runs before Shiny's, so an oversized file is never sent.
function checkUploadSize(event) {
  if (event.target.type !== "file") return;
  const [file] = event.target.files;
  const maxBytes = Number(document.body.dataset.maxBytes);
  const message = event.target.closest(".upload").querySelector(".upload-error");
  message.hidden = !file || file.size <= maxBytes;
  if (message.hidden) return;
  message.textContent = `${file.name} is over the upload limit of ${maxBytes / 1e9} GB.`;
  event.target.value = "";
  event.stopPropagation();
}

function dropFile(event) {
  const [file, ...others] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  const isPredicting = !document.getElementById("panel-predict").hidden;
  let inputId = isPredicting ? "predict_file" : "data_file";
  if (file.name.toLowerCase().endsWith(".json")) inputId = "model_file";
  goToTab(inputId === "data_file" ? "data" : "predict");
  if (inputId === "predict_file") goToTab("table");
  const input = document.getElementById(inputId);
  if (others.length) {
    const message = input.closest(".upload").querySelector(".upload-error");
    message.textContent = "Drop one file at a time.";
    message.hidden = false;
    return;
  }
  input.files = event.dataTransfer.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

document.addEventListener("change", checkUploadSize, true);
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", dropFile);

// An output is replaced as a whole, so the focus and open sections are restored by id.
document.addEventListener("focusin", (event) => (focusedId = event.target.id));
document.addEventListener("pointerdown", () => (focusedId = ""));
document.addEventListener(
  "toggle",
  ({ target }) => (target.open ? openDetails.add(target.id) : openDetails.delete(target.id)),
  true,
);

new MutationObserver(() => {
  initializeModelForm();
  for (const details of document.querySelectorAll("details[data-remember]")) {
    details.open = openDetails.has(details.id);
    delete details.dataset.remember;
  }
  if (focusedId && document.activeElement === document.body) {
    document.getElementById(focusedId)?.focus({ preventScroll: true });
  }
}).observe(document.querySelector("main"), { childList: true, subtree: true });

Shiny.addCustomMessageHandler("show-tab", ({ id }) => goToTab(id));
Shiny.addCustomMessageHandler("download", ({ url }) => {
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
});
$(document).on("shiny:disconnected", () => {
  document.getElementById("disconnected").hidden = false;
  document.querySelector("main").inert = true;
});
