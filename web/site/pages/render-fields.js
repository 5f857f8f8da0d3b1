// The form fields for a render's options. Each field's name is its key in a job file.

import { h, update } from "../lib/dom.js";
import { checkbox, FieldError, field, labelled, select } from "../parts/forms.js";

const PANORAMA = /\.(hdr|exr)$/i;
const TEXTS = ["size", "crop", "camera", "frames", "animation", "environment", "tone_map", "cost_map"];
const POINTS = ["eye", "look_at"];
const SIZES = ["640x360", "1280x720", "1920x1080", "3840x2160"];

/**
 * @param {string} label
 * @param {string} name
 * @param {string} placeholder The default that applies if the field is empty.
 * @param {string} hint
 */
function number(label, name, placeholder, hint) {
  return field(label, name, { type: "number", step: "any", placeholder }, hint);
}

/**
 * @param {string} title
 * @param {Child[]} fields
 * @param {Child[]} below
 */
function group(title, fields, below = []) {
  return h("details", {}, h("summary", {}, title), h("div", { class: "columns" }, fields), below);
}

function groups() {
  return [
    group(
      "Camera",
      [
        field("Camera", "camera", { placeholder: "The first" }, "One of the scene's, by name or number."),
        field("Place", "eye", { placeholder: "x, y, z" }, "In the scene's coordinates. Y is up."),
        field("Aim at", "look_at", { placeholder: "x, y, z" }, "By default, the scene's middle."),
      ],
      [
        h(
          "div",
          { class: "columns" },
          number("Field of view", "fov", "The camera's", "Degrees, from bottom to top."),
          number("Aperture", "aperture", "0", "The lens's diameter, for depth of field."),
          number("Focus", "focus", "Automatic", "How far ahead things are sharp."),
        ),
        checkbox("Orthographic", { name: "orthographic" }),
      ],
    ),
    group("Noise and bounces", [
      number("Noise", "noise", "Off", "A tile stops below this. 0.01 is hard to see."),
      field("Bounces", "bounces", { type: "number", placeholder: "No limit" }, "The most in a path."),
      number("Clamp", "clamp", "No limit", "Trades fireflies for darker caustics."),
    ]),
    group(
      "Output",
      [
        number("Exposure", "exposure", "Automatic", "Stops, for the PNG."),
        labelled(
          "Tone map",
          select({ name: "tone_map" }, [
            ["", "Neutral"],
            ["filmic", "Filmic"],
            ["none", "None"],
          ]),
          "For the PNG's highlights.",
        ),
        field("Crop", "crop", { placeholder: "All of it" }, "Such as 200x100+40+60."),
      ],
      [
        checkbox("Transparent background", { name: "transparent" }),
        checkbox("Albedo, normal and depth layers in the EXR", { name: "layers" }),
      ],
    ),
    group(
      "Animation",
      [
        field("Frames", "frames", { placeholder: "A still" }, "Such as 1-120."),
        number("Frames a second", "fps", "24", ""),
        field(
          "Animation",
          "animation",
          { placeholder: "Automatic" },
          "One of the scene's, by name or number.",
        ),
        labelled(
          "Cost map",
          select({ name: "cost_map" }, [
            ["", "None"],
            ["depth", "Depth"],
            ["measured", "Measured"],
            ["pbt", "Prediction tree"],
          ]),
          "The default rule needs none.",
        ),
      ],
      [checkbox("Turntable: turn the scene once round", { name: "turntable" })],
    ),
  ];
}

/** @param {HTMLInputElement | HTMLSelectElement} control */
function read(control) {
  const name = control.name;
  const text = control.value.trim();
  if (control instanceof HTMLInputElement && control.type === "checkbox") return control.checked || undefined;
  if (!text) return undefined;
  if (!POINTS.includes(name)) return TEXTS.includes(name) ? text : Number(text);
  const point = text.split(/\s*,\s*|\s+/).map((part) => (part ? Number(part) : Number.NaN));
  if (point.length !== 3 || !point.every(Number.isFinite))
    throw new FieldError(name, "a point looks like 2, 1.5, -4");
  return point;
}

export function renderFields() {
  const panorama = select({ name: "environment" }, []);
  const light = h(
    "div",
    { class: "columns" },
    labelled("Environment", panorama, "A .hdr or .exr among the files: the light, and the background."),
    number("Strength", "environment_strength", "1", "Multiplies its light, or the daylight."),
    number("Rotation", "environment_rotation", "0", "Degrees, about the upward axis."),
  );
  const element = h(
    "fieldset",
    {},
    h(
      "div",
      { class: "columns" },
      field(
        "Size",
        "size",
        { list: "sizes", placeholder: "Automatic" },
        "Such as 1920x1080. By default 720 high, in the camera's shape.",
      ),
      field(
        "Samples",
        "samples",
        { type: "number", min: 1, max: 1 << 20, value: 128, required: true },
        "Four times as many halve the noise.",
      ),
      h(
        "datalist",
        { id: "sizes" },
        SIZES.map((value) => h("option", { value })),
      ),
    ),
    light,
    checkbox("Daylight: add a sky and a sun, even if the scene has lights", { name: "daylight" }),
    h("div", {}, groups()),
  );
  /** @type {string | undefined} */
  let chosen;
  panorama.onchange = () => {
    chosen = panorama.value;
  };
  return {
    element,
    /** @param {string[]} names */
    onFiles(names) {
      const values = [...names.filter((name) => PANORAMA.test(name)), ""];
      update(
        panorama,
        values.map((value) => h("option", { value, "data-key": value }, value || "None")),
      );
      panorama.selectedIndex = Math.max(0, chosen === undefined ? 0 : values.indexOf(chosen));
    },
    environment: () => panorama.value,
    /**
     * The name of the field that a server error about the job's files should be shown beside, if any.
     * @param {string} message
     */
    fieldForError(message) {
      if (element.hidden) return undefined;
      if (panorama.value && message.startsWith(`${panorama.value}: `)) return "environment";
      return message.match(/(?:: it has no (?=animation|camera)|^the (?=crop))(animation|camera|crop)/)?.[1];
    },
    /** The keys that have been given a value. */
    keys() {
      const controls = /** @type {NodeListOf<HTMLInputElement | HTMLSelectElement>} */ (
        element.querySelectorAll(":is(input, select):enabled")
      );
      return Object.fromEntries([...controls].map((control) => [control.name, read(control)]));
    },
  };
}
