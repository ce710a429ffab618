/** Search by the voice in a file. */
import { parseHtml, sendRequest, showResults } from "./api.js";

document.getElementById("voice").onchange = ({ target: { files: [file] } }) => {
  if (!file) return;
  const body = new FormData();
  body.append("file", file);
  history.replaceState(null, "", "/search");
  showResults(`Searching for the voice in ${file.name}…`, async () => {
    const response = await sendRequest("POST", "/search", body);
    return parseHtml(await response.text()).getElementById("results").children;
  });
};
