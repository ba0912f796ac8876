// Building and updating elements. Users' text reaches the page only as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Children that already look right are kept, and with them the focus and the user's selection.
export function update(parent, ...children) {
  const wanted = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  wanted.forEach((child, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// Each fact is [term, value, tone].
export function showFacts(list, facts) {
  const fact = ([term, value, tone = ""]) =>
    element("div", {}, element("dt", {}, term), element("dd", { className: tone }, value));
  update(list, ...facts.map(fact));
}

// A count that leads to its list, coloured only when there is something to see.
export function showCount(link, number, text) {
  link.classList.toggle(link.dataset.tone, number > 0);
  update(link, element("strong", {}, number.toLocaleString("en")), ` ${text}`);
}
