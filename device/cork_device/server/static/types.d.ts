// The JSON of the panel's routes, as far as the page reads it. Messages arrive translated.

type Role = "reference" | "unsorted";
export type Lot = { id: string; name: string };
export type EarlierLot = { name: string; piece_count: number; is_recent: boolean };
export type Model = { model_id: string; label: string | null };
export type Tray = { id: string; height: number; corks: TrayCork[]; advice: string | null };
/** `circle` is x, y and radius in 1/10,000 of the image's width. `piece` is null for a reference cork. */
export type TrayCork = { place: string; circle: number[]; piece: Piece | null };
export type Undo = {
  id: string;
  pieces: number;
  ended_lot: Lot | null;
  run: { grade: string; role: string | null } | null;
};
export type References = {
  count: number;
  due: string | null;
  rejection: string | null;
  shown: number | null;
  passed_ms: number | null;
};
export type CalibrationStep = { name: string; instruction: string; asks_diameter: boolean };
export type CalibrationReply = {
  advice: string;
  done?: boolean;
  readings?: Record<string, number>;
  calibration?: string;
};

export type Setup = import("/shared/i18n.js").Locale & {
  steps: CalibrationStep[];
  tray_steps: CalibrationStep[];
  cancel: string;
  most: { name: number; grades: number; bin: number };
  can_shut_down: boolean;
};

export type Product = Record<"model" | "previous_model", Model | null> & {
  name: string;
  grades: string[];
  bins: number[];
  diameter_um: number;
  calibration: string | null;
  removed: boolean;
  in_trays: boolean;
};

export type Piece = Record<"grade" | "correction" | "final_grade" | "reason" | "place" | "last_change", string | null> &
  Record<"confidence" | "bin" | "diameter_um" | "ovality_um", number | null> & {
    id: string;
    status: "graded" | "unsure" | "refused" | "taught";
    time_ms: number;
    undone: boolean;
    seen_before: boolean;
    role: Role | null;
    ended_lot: Lot | null;
  };

export type Snapshot = Record<"replay" | "practice" | "starting", boolean> &
  Record<"fault" | "teaching" | "calibration_step", string | null> &
  Record<"warnings" | "alerts", string[]> &
  Record<"samples" | "collected", Record<string, number>> & {
    revision: number;
    rig: string;
    prompt: "place" | "turn" | "remove";
    product: Product;
    products: Product[];
    model: object | null;
    lot: Lot | null;
    counts: { grades: Record<string, number>; unsure: number; refused: number };
    pieces_per_minute: number;
    recent: Piece[];
    tray: Tray | null;
    collecting: Role | null;
    last_run: { id: string; grade: string; count: number; role: Role | null } | null;
    last_undo: Undo | null;
    references: References | null;
    storage: { uncopied_pieces: number };
    wired_bins: number | null;
  };
