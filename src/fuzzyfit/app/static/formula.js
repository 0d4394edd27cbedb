// Keeps the response and the ticked inputs consistent with the formula, which is the only state.
// A control edits only its own part of the formula, so typed terms survive.

const PLACEHOLDER = /\{(\w+)\}/g;
const QUOTED_NAME = /`[^`]*`|"[^"]*"|'[^']*'/g;
const TOKEN = /`[^`]*`|"[^"]*"|'[^']*'|[\p{L}\p{N}\p{M}_.]+|\S/gu;

const find = (selector) => document.querySelector(`#model-fields ${selector}`);
const findAll = (selector) => [...document.querySelectorAll(`#model-fields ${selector}`)];
const tokenize = (text) => text.match(TOKEN) ?? [];
const isSameTerm = (first, second) => tokenize(first).join(" ") === tokenize(second).join(" ");
const listRoles = (radio) => [...radio.dataset.template.matchAll(PLACEHOLDER)].map((m) => m[1]);
const findRole = (role) => find(`[data-role=${role}]`);

// Splits at each `separator` that is outside brackets and quotes.
function splitTopLevel(text, separator) {
  const masked = text.replace(QUOTED_NAME, (name) => "_".repeat(name.length));
  const pieces = [];
  let depth = 0;
  let start = 0;
  for (let index = 0; index < masked.length; index++) {
    if ("({".includes(masked[index])) depth++;
    if (")}".includes(masked[index])) depth--;
    if (depth === 0 && masked[index] === separator) {
      pieces.push(text.slice(start, index).trim());
      start = index + 1;
    }
  }
  return [...pieces, text.slice(start).trim()];
}

function readFormula() {
  const [response, inputs = ""] = splitTopLevel(find("#formula").value, "~");
  return { response, terms: splitTopLevel(inputs, "+").filter((term) => term && term !== "1") };
}

function writeFormula({ response, terms }) {
  find("#formula").value = `${response} ~ ${terms.join(" + ") || "1"}`;
}

// Returns the column of each role, or null unless `term` has the form of `radio`.
function matchForm(radio, term) {
  const tokens = tokenize(term);
  const pattern = radio.dataset.template.split(PLACEHOLDER);
  const columns = {};
  let position = 0;
  const consume = (text) => {
    const expected = tokenize(text);
    const isMatch = expected.every((token, index) => token === tokens[position + index]);
    if (isMatch) position += expected.length;
    return isMatch;
  };
  for (const [index, piece] of pattern.entries()) {
    if (index % 2 === 0) {
      if (!consume(piece)) return null;
      continue;
    }
    const options = [...findRole(piece).options];
    columns[piece] = options.find((option) => option.value && consume(option.value))?.value;
    if (!columns[piece]) return null;
  }
  return position === tokens.length ? columns : null;
}

function selectColumns(columns) {
  for (const [role, column] of Object.entries(columns)) findRole(role).value = column;
}

// Fills the empty roles of a newly chosen form from a suggestion, or with the only candidate.
function suggestColumns(radio) {
  const selects = listRoles(radio).map(findRole);
  if (selects.every((select) => select.value)) return;
  const matches = findAll("#suggestions option").map((option) => matchForm(radio, option.value));
  selectColumns(matches.find(Boolean) ?? {});
  for (const select of selects) {
    if (select.options.length === 2) select.selectedIndex = 1;
  }
}

function composeResponse() {
  const radio = find("[name=form]:checked");
  if (!listRoles(radio).every((role) => findRole(role).value)) return "";
  return radio.dataset.template.replace(PLACEHOLDER, (_, role) => findRole(role).value);
}

function showResponse(response) {
  if (response) {
    for (const radio of findAll("[name=form]")) {
      const columns = matchForm(radio, response);
      radio.checked = columns !== null;
      selectColumns(columns ?? {});
    }
  }
  const radio = find("[name=form]:checked");
  const roles = radio ? listRoles(radio) : [];
  for (const select of findAll("[data-role]")) {
    select.parentElement.hidden = !roles.includes(select.dataset.role);
  }
  find("#custom-response").hidden = Boolean(radio);
  const suggestion = findAll("#suggestions option").find(({ value }) => isSameTerm(value, response));
  find("#suggestions").value = suggestion?.value ?? "";
}

function addTermRow(term) {
  const row = Object.assign(document.createElement("div"), { className: "input-row" });
  const label = Object.assign(document.createElement("label"), { title: term });
  const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: true });
  box.dataset.term = term;
  label.append(box, Object.assign(document.createElement("span"), { textContent: term }));
  row.append(label);
  find("#other-terms").append(row);
}

function showInputs({ response, terms }, keepsOtherTerms) {
  if (!keepsOtherTerms) find("#other-terms").replaceChildren();
  const boxes = findAll("[data-term]");
  const keys = new Set(terms.map((term) => tokenize(term).join(" ")));
  for (const box of boxes) box.checked = keys.has(tokenize(box.dataset.term).join(" "));
  for (const term of terms) {
    if (!boxes.some((box) => isSameTerm(box.dataset.term, term))) addTermRow(term);
  }
  const responseTokens = tokenize(response);
  for (const row of findAll("[data-columns]")) {
    const isInResponse = JSON.parse(row.dataset.columns).some(
      (column) => responseTokens.includes(column) || isSameTerm(column, response),
    );
    row.hidden = isInResponse && !row.querySelector(":checked");
  }
}

function showFormula(keepsOtherTerms) {
  const formula = readFormula();
  showResponse(formula.response);
  showInputs(formula, keepsOtherTerms);
  find("[name=n_clusters]").disabled = !find("[data-has-clusters]:checked");
}

// A column is a number or a category, so ticking one box of its row clears the other.
function toggleTerm(terms, box) {
  const alternatives = [...box.closest(".input-row").querySelectorAll("[data-term]")];
  const kept = terms.filter((term) => !alternatives.some((b) => isSameTerm(b.dataset.term, term)));
  return box.checked ? [...kept, box.dataset.term] : kept;
}

function addFuzzyInput(terms) {
  const [low, mode, high] = findAll("[data-part]");
  const unset = [low, high].find((select) => !select.value);
  if (unset) {
    unset.focus();
    return terms;
  }
  find("#fuzzy-input").open = false;
  const term = `bounds(${[low.value, mode.value, high.value].filter(Boolean).join(", ")})`;
  return terms.some((other) => isSameTerm(other, term)) ? terms : [...terms, term];
}

export function updateModelForm(control) {
  const formula = readFormula();
  if (control.name === "form") suggestColumns(control);
  if (control.name === "form" || control.dataset.role) {
    writeFormula({ ...formula, response: composeResponse() });
  } else if (control.id === "suggestions") {
    writeFormula({ ...formula, response: control.value });
  } else if (control.dataset.term) {
    writeFormula({ ...formula, terms: toggleTerm(formula.terms, control) });
  } else if (control.id === "add-fuzzy-input") {
    writeFormula({ ...formula, terms: addFuzzyInput(formula.terms) });
  }
  showFormula(control.id !== "formula");
}

export function initializeModelForm() {
  const form = document.querySelector("#model-fields:not([data-ready])");
  if (!form) return;
  form.dataset.ready = "";
  showFormula(false);
  // In a long list, the inputs that are already ticked would be out of sight.
  find("#other-terms").after(...findAll("[data-columns]:has(:checked)"));
}
