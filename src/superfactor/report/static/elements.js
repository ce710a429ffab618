/** Text formatting and element creation. Strings always become text nodes, never markup. */

export const COLOR_COUNT = 8;

/** Return `seconds` as "1:01.5" or "2:00:03.0", the format of --start and --end. */
export function formatTime(seconds) {
  const tenths = Math.round(seconds * 10);
  const [hours, minutes] = [Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60];
  const prefix = hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes;
  return `${prefix}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Return a `tag` element with the name and the colour of `speakers[index]`. */
export function createSpeakerName(tag, speakers, index) {
  const className = `name color-${index % COLOR_COUNT}`;
  return createElement(tag, { className }, createElement("bdi", {}, speakers[index].name));
}
