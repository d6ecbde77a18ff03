// The files of a drop, and of any folders in it.

const PICTURE = /\.(jpe?g|jfif|png|bmp|tiff?|webp|hei[cf]|hif|avif|dcm|dicom)$/i;

// `files` has pairs of a file and its path. `others` has the paths in folders that are no picture's.
export async function dropped(transfer) {
  const found = { files: [], others: [] };
  // A drop can be read only until the first `await`.
  const items = [...transfer.items].filter((item) => item.kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  for (const [entry, file] of items) {
    if (entry?.isDirectory) await search(entry, found);
    else found.files.push([file, file.name]);
  }
  return found;
}

async function search(folder, found) {
  const reader = folder.createReader(), entries = [];
  // Each call gives at most a hundred.
  for (let more; (more = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) entries.push(...more);
  for (const entry of entries.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }))) {
    const path = entry.fullPath.slice(1);
    if (entry.name.startsWith(".") || entry.name === "__MACOSX") continue;
    if (entry.isDirectory) await search(entry, found);
    else if (!PICTURE.test(entry.name)) found.others.push(path);
    else await new Promise((resolve, reject) => entry.file(resolve, reject)).then((file) => found.files.push([file, path]), () => found.others.push(path));
  }
}
