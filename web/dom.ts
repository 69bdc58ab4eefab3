/** Strings become text nodes. The page never parses markup, and its Content-Security-Policy forbids that too. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<Omit<HTMLElementTagNameMap[Tag], 'innerHTML' | 'outerHTML'>> = {},
  ...children: Array<Node | string>
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  const found = document.getElementById(id);
  if (!found) throw new Error(`The page has no #${id}.`);
  return found as Found;
}

/** Only what differs is replaced, which keeps a selection and does not wake a screen reader. */
function patchText(node: Text, text: string): void {
  const { data } = node;
  if (data === text) return;
  let same = 0;
  while (same < data.length && data[same] === text[same]) same++;
  node.replaceData(same, data.length - same, text.slice(same));
}

/** Makes `shown` look like `wanted`, and keeps the nodes that can stay, since a selection lives in them. */
export function patch(shown: ChildNode, wanted: ChildNode): void {
  if (shown instanceof Text && wanted instanceof Text) patchText(shown, wanted.data);
  else if (shown.isEqualNode(wanted)) return;
  else if (shown.cloneNode().isEqualNode(wanted.cloneNode())) patchChildren(shown, [...wanted.childNodes]);
  else shown.replaceWith(wanted);
}

function patchChildren(parent: Node, wanted: ChildNode[]): void {
  const shown = [...parent.childNodes];
  for (const extra of shown.slice(wanted.length)) extra.remove();
  for (const [at, node] of wanted.entries()) {
    if (shown[at]) patch(shown[at], node);
    else parent.appendChild(node);
  }
}

export const setText = (target: HTMLElement, text: string): void => patchChildren(target, text ? [new Text(text)] : []);

export const note = (text: string): HTMLElement => element('p', { className: 'note' }, text);

/** A bar whose first part was reused, and whose second was computed. */
export function meter(kept: number, fresh: number, whole: number): HTMLElement {
  const parts = Object.entries({ kept, fresh }).map(([className, value]) => {
    const part = element('span', { className });
    part.style.width = `${whole > 0 ? (100 * value) / whole : 0}%`;
    return part;
  });
  return element('div', { className: 'meter', ariaHidden: 'true' }, ...parts);
}
