// Types that the pages share. Those of the API are made from its description by tools/api_types.py.

type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>;

/** What a call returns. The caller states which of the API's types that is. */
type Reply = Awaited<ReturnType<Response["json"]>>;
type CallOptions = { body?: object; token?: string; signal?: AbortSignal };
/** The share is null while it is unknown. */
type OnProgress = (text: string, share: number | null) => void;

/** One stay on a page. The signal is aborted when it ends. */
type Visit = { body: HTMLElement; argument: string; query: URLSearchParams; signal: AbortSignal };
type Page = (visit: Visit) => void;

/** One way to make a job. It may hide the fields that all have in common. */
type JobForm = (
  visit: Visit,
  common: HTMLFieldSetElement,
) => {
  fields: Child;
  gather(values: Record<string, string>): { spec: object | File; files: Map<string, Blob> };
  /** The field that one of the server's messages is about, if it names none. */
  fieldForError(message: string): string;
  onSubmitted(job: JobStatus): void;
};

type Schema = {
  $ref?: string;
  type?: string | string[];
  format?: string;
  description?: string;
  default?: unknown;
  enum?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  oneOf?: Schema[];
  allOf?: Schema[];
};
type Contents = Record<string, { schema?: Schema }>;
type Operation = {
  tags: string[];
  summary: string;
  description?: string;
  security: Record<string, string[]>[];
  parameters?: { name: string; in: string; description?: string; schema: Schema }[];
  requestBody?: { content: Contents };
  responses: Record<string, { description: string; content?: Contents }>;
};
type Description = {
  tags: { name: string; description: string }[];
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, Schema> };
};

/** What `site/vendor/blake3.js` defines. */
declare const hashwasm: {
  createBLAKE3(): Promise<{ update(bytes: Uint8Array): void; digest(encoding: "hex"): string }>;
};
