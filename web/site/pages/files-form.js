// The form for submitting a scene or a job file, with the files that it refers to.

import { h, update } from "../lib/dom.js";
import { dropZone } from "../parts/drop.js";
import { FieldError, labelled, select } from "../parts/forms.js";
import { renderFields } from "./render-fields.js";

/** The files that can be a job's main file, in order of preference. */
const MAIN_FILES = [/\.toml$/i, /\.(glb|gltf)$/i, /\.obj$/i, /\.zip$/i];

/** The buffers, materials and images that a scene may refer to. Other files are not uploaded. */
const SCENE_PARTS =
  /\.(bin|buf|dat|data|raw|glbin|glbuf|mtl|png|jpe?g|webp|tga|bmp|gif|tiff?|avif|ktx2?|dds)$|(^|\/)[^./]+$/i;

/** The chosen files. They are module state, so that they survive navigating to another page. */
const files = /** @type {Map<string, File>} */ (new Map());

/** @param {string} name */
function isJobFile(name) {
  return MAIN_FILES[0].test(name);
}

/** @type {JobForm} */
export function filesForm(visit, common) {
  const main = select({ name: "scene" }, []);
  const choice = labelled("Start from", main);
  const options = renderFields();
  const render = options.element;
  const remark = h("p", { class: "faint" }, "The job file says all the rest.");
  const adapt = () => {
    render.hidden = render.disabled = common.hidden = common.disabled = isJobFile(main.value);
    remark.hidden = !render.hidden;
  };
  let chosen = "";
  const onChange = () => {
    const names = MAIN_FILES.flatMap((kind) => [...files.keys()].filter((name) => kind.test(name)));
    update(
      main,
      names.map((value) => h("option", { value, "data-key": value }, value)),
    );
    main.selectedIndex = Math.max(0, names.indexOf(chosen));
    choice.hidden = names.length < 2;
    options.onFiles([...files.keys()]);
    adapt();
  };
  main.onchange = () => {
    chosen = main.value;
    adapt();
  };
  const prompt =
    "Drop a .glb, .gltf, .obj or zip with its files and any .hdr or .exr to light it, or a job file with its arrays";

  return {
    fields: [dropZone(visit, { label: "Files", prompt, files, onChange }), choice, render, remark],
    gather({ scene }) {
      const file = files.get(scene);
      if (!file)
        throw new FieldError(
          "files",
          files.size
            ? "none of these is a .glb, .gltf, .obj, .zip or .toml file"
            : "add a scene, or a job file",
        );
      if (!isJobFile(scene)) {
        const needed = [...files].filter(
          ([name]) =>
            [scene, options.environment()].includes(name) ||
            (!/\.zip$/i.test(scene) && SCENE_PARTS.test(name)),
        );
        return {
          spec: { kind: "render", scene, ...options.keys() },
          files: new Map(needed),
        };
      }
      // Paths in a job file are relative to it.
      const folder = scene.slice(0, scene.lastIndexOf("/") + 1);
      const others = [...files].filter(([name]) => name !== scene);
      return {
        spec: file,
        files: new Map(
          others.map(([name, other]) => [name.startsWith(folder) ? name.slice(folder.length) : name, other]),
        ),
      };
    },
    fieldForError: (message) => options.fieldForError(message) ?? "files",
    onSubmitted: () => files.clear(),
  };
}
