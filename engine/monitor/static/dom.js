// DOM utilities and the talkers' colours.

export const TALKER_COLORS = ["#56b4e9", "#f0a030", "#3fc99a", "#e58fc0", "#f0e442", "#ff7a59", "#b09cf0", "#c9a66b"];

export const getElement = (id) => document.getElementById(id);

export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

/** Write only on a change, so that a selection survives and a screen reader announces the text once. */
export function setText(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text;
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export function appendSvg(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  element.textContent = text;
  return setAttributes(element, attributes);
}
