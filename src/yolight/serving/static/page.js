// Class names, file names and error messages are assigned to `textContent`, never parsed as HTML.

const MAX_CAPTION_COUNT = 20; // with more boxes, a caption appears on hover only
const TOP_MARGIN_FRACTION = 0.06; // a box above this has its caption inside it
const RIGHT_MARGIN_FRACTION = 0.8; // a box to the right of this has a right-aligned caption

const getElement = (id) => document.getElementById(id);
const formatPercent = (fraction) => `${100 * fraction}%`;

let selectedFile = null;
let currentRequest = null;

function createElement(tag, text = "") {
  const element = document.createElement(tag);
  element.textContent = text;
  return element;
}

function showStatus(text, isError = false) {
  getElement("status").textContent = text;
  getElement("status").classList.toggle("error", isError);
}

async function fetchJson(url, options) {
  const response = await fetch(url, options);
  if (response.ok) return response.json();
  const error = await response.json().catch(() => ({}));
  throw new Error(error.detail ?? `HTTP ${response.status} ${response.statusText}`);
}

function createBox({ box: [x1, y1, x2, y2], label, score }, { width, height }, colour) {
  const box = createElement("div");
  box.className = "box";
  box.classList.toggle("near-top", y1 / height < TOP_MARGIN_FRACTION);
  box.classList.toggle("near-right", x1 / width > RIGHT_MARGIN_FRACTION);
  box.style.setProperty("--colour", colour);
  box.style.left = formatPercent(x1 / width);
  box.style.top = formatPercent(y1 / height);
  box.style.width = formatPercent((x2 - x1) / width);
  box.style.height = formatPercent((y2 - y1) / height);
  box.append(createElement("span", `${label} ${Math.round(100 * score)}%`));
  return box;
}

function createRow({ box, label, score }, colour) {
  const row = createElement("tr");
  row.style.setProperty("--colour", colour);
  const cells = [label, score.toFixed(2), box.map(Math.round).join(", ")];
  row.append(...cells.map((text) => createElement("td", text)));
  return row;
}

/** Return whether the browser can display the file. Most cannot display TIFF or HEIC. */
async function loadPreview(file) {
  const image = getElement("image");
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(file);
  return image.decode().then(() => true, () => false);
}

function showPrediction(prediction, colours, hasPreview) {
  const { source, width, height, detections } = prediction;
  const boxes = detections.map((item) => createBox(item, prediction, colours[item.label]));
  const rows = detections.map((item) => createRow(item, colours[item.label]));
  getElement("boxes").replaceChildren(...boxes.reverse()); // the highest score is on top
  getElement("boxes").classList.toggle("dense", detections.length > MAX_CAPTION_COUNT);
  getElement("rows").replaceChildren(...rows);
  getElement("image").hidden = !hasPreview;
  getElement("preview").style.setProperty("--aspect-ratio", width / height);
  getElement("result").hidden = false;
  const count = `${detections.length} ${detections.length === 1 ? "object" : "objects"}`;
  const note = hasPreview ? "" : " This browser cannot display the image's format.";
  showStatus(`${count} in ${source} (${width} × ${height}).${note}`);
}

async function predictFile(file) {
  if (!file) return;
  selectedFile = file;
  currentRequest?.abort();
  currentRequest = new AbortController();
  const { signal } = currentRequest;
  const query = new URLSearchParams({ name: file.name });
  if (getElement("threshold").value) query.set("threshold", getElement("threshold").value);
  getElement("result").hidden = true;
  showStatus("Detecting…");
  try {
    const [prediction, model, hasPreview] = await Promise.all([
      fetchJson(`predict?${query}`, { method: "POST", body: file, signal }),
      loadModel(),
      loadPreview(file),
    ]);
    if (!signal.aborted) showPrediction(prediction, model.colours, hasPreview);
  } catch (error) {
    if (!signal.aborted) showStatus(error.message, true);
  }
}

async function loadModel() {
  const model = await fetchJson("model");
  const count = model.classes.length;
  getElement("model").textContent = `${model.name}: ${count} ${count === 1 ? "class" : "classes"}`;
  return model;
}

getElement("file").addEventListener("change", (event) => predictFile(event.target.files[0]));
getElement("threshold").addEventListener("change", () => predictFile(selectedFile));
document.addEventListener("paste", (event) => predictFile(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [file] = event.dataTransfer.files;
  getElement("file").value = "";
  if (file) predictFile(file);
  else showStatus("Drop an image file. The server does not fetch links.", true);
});
loadModel().catch((error) => showStatus(error.message, true));
