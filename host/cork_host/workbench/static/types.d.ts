// The JSON of the workbench's routes, as far as the page reads it. Messages arrive translated.

type Numbers<Name extends string> = Record<Name, number>;
type Strings<Name extends string> = Record<Name, string>;
type Change = Strings<"id" | "label">;
export type Setup = Strings<"folder" | "export_suffix" | "product_suffix"> & {
  suffixes: string[];
  is_demo: boolean;
  can_quit: boolean;
  max_upload_bytes: number;
};
export type Workspace = {
  revision: string;
  products: string[];
  /** By name. A product whose `product.json` is unreadable has none. */
  product_ids: Record<string, string>;
  has_rig?: boolean;
  undo?: Change;
  redo?: Change;
  jobs: { title: string }[];
  backup?: Strings<"directory" | "revision"> & { created_ms: number };
};
/** `created_ms` is null for a damaged file. */
export type Backup = Strings<"path" | "name"> & { created_ms: number };
export type BackupList = { drives: string[]; directory: string; backups: Backup[] };
export type Progress = { stage?: string; done?: number; total?: number };
export type Problem = { file?: string; text: string };
/** `name` is the file's path inside what the user selected or dropped. */
export type Upload = { name: string; file: Blob };

export type Rig = Strings<"absent" | "name" | "picked" | "collecting" | "teaching"> &
  Numbers<"collected" | "unpulled"> & {
    can_grade: boolean;
    has_stick?: boolean;
    simulated: boolean;
    troubles: string[];
    product?: Strings<"name" | "model_id" | "previous_id"> &
      Record<"has_old_names" | "previous_has_other_grades", boolean>;
    lot?: { id: string; name: string; pieces: number };
    references?: { count: number; shown: number | null; is_due: boolean; outcome?: string };
  };

export type Piece = Strings<"id" | "name"> &
  Partial<Strings<"trouble" | "reference" | "looks_like"> & Record<"movable" | "exception" | "in_tray", boolean>> & {
    number?: number | null;
    stamp: number;
    grade: string | null;
  };
export type GradesData = Record<"unsorted" | "references" | "refused", Piece[]> &
  Record<"grades" | "repeated" | "possible_references", string[]> & {
    count: number;
    graded: Piece[][];
    order_by_looks: string[] | null;
    warnings: Problem[];
    model: string;
  };
export type BoundaryPreview = Strings<"source" | "target"> &
  Record<"pieces" | "above" | "below", Piece[]> & {
    lots: ({ name: string } & Record<"before" | "after", Numbers<string>>)[];
  };
export type PieceDetails = Strings<"grade" | "graded_how"> & {
  model?: { verdict: string; reasons: string[]; question: string | null; grades: string[] };
  typical: Piece[];
  measurements: { name: string; unit: string; values: string[]; is_cited: boolean }[];
};

export type ModelComparison = Strings<"verdict" | "notice"> & Numbers<"pieces" | "better" | "poorer">;
export type Training = Strings<"level" | "verdict" | "model_id" | "imported_from"> &
  Numbers<"pieces" | "by_line" | "unsure" | "references" | "misfiled_count"> &
  Record<"grades" | "rests_on" | "advice", string[]> &
  Record<"typical" | "misfiled", Piece[]> & { confusion: number[][]; against_previous?: ModelComparison };
export type ModelData = {
  grades: string[];
  state: string;
  training?: Training;
  rules: Strings<"line" | "words">[];
  defects: string[][];
  pitch: string;
};

export type Interval = Numbers<"share" | "low" | "high">;
export type Agreement = { same: Interval; within_one: number } | null;
export type RaterComparison = Record<"model_with_sorters" | "sorters_with_each_other" | "difference", Interval> & {
  pieces: number;
};
export type RaterTest = Numbers<"showings" | "unfiled"> & {
  answered: [string, number][];
  outcome: string;
  results: { sorters: string[]; between: Agreement[][]; with_model: Agreement[]; comparison?: RaterComparison };
};
export type Turn = { test: string; grades: string[]; answered: number; showings: (Piece | null)[] };

export type Term = { at_least: boolean; percent: number | null; grade: string; reach: string } & Partial<
  Strings<"kind" | "defect"> & Numbers<"min_um" | "max_um" | "sample_size" | "acceptance_number"> & { is_aql: boolean }
>;
export type TermResult = Strings<"words" | "range" | "outcome" | "basis" | "defect"> &
  Numbers<"sample_size" | "acceptance_number" | "nonconforming" | "counted" | "low" | "high" | "percent">;
export type LotDetails = Strings<"party" | "party_is" | "made_for" | "checked_by"> & {
  size?: number;
  basis?: string;
  price_paid?: number;
  reference_lot?: string;
  reference_lot_id?: string;
  agreed: Term[];
};
export type LotEntry = Strings<"lot" | "lot_id" | "date"> & { open: boolean; details: LotDetails };
export type LotSummary = Strings<"lot" | "lot_id" | "date" | "verdict"> &
  Numbers<"pieces" | "unsure" | "rejected" | "refused"> & {
    grades: [string, number][];
    worth_per_thousand: number | null;
  };
export type ComparedLot = LotSummary & Strings<"party" | "difference" | "basis" | "why">;
export type LotPart = Strings<"id" | "date" | "rig"> & Numbers<"part" | "pieces"> & { joined_lot?: string };
export type LotOverview = LotSummary &
  Record<"warnings" | "advice" | "products" | "rules", string[]> & {
    origin: string;
    origin_matters: boolean;
    basis: string;
    basis_text: string;
    next_step: string;
    defects: Numbers<string>;
    rejections: Numbers<string>;
    defect_labels: string[][];
    worth_range: [low: number, high: number] | null;
    price_paid: number | null;
    sample_worth: number | null;
    amended: number;
    details: LotDetails;
    terms: TermResult[];
    parts: LotPart[];
    prices: [product: string, [grade: string, price: number | null][]][];
    models: { model_id: string; pieces: number; error: number }[];
    reference_checks: Strings<"rig" | "date">[];
  };
export type LotPieces = {
  rejection_labels: string[][];
  grades: string[];
  unsure: number;
  sections: {
    status: string;
    grade: string | null;
    pieces: [id: string, predicted: string | null, isManual: boolean][];
  }[];
};
