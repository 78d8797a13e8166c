// Sets a review's findings beside the last review of the branch, and beside what people have dismissed.
import { fingerprints, reviewMemory } from "deepagent";
import { locate, saysTheSame } from "../findings.js";
import { rowsOf } from "./claims.js";
import { firstOf, newId } from "./identity.js";

const MOST_ANCHORS = 40;

export class History {
  /** The last review's findings, by id. */
  earlier = new Map();
  /** Those and the dismissals. */
  known = [];

  static async of(brief, reviewers) {
    const history = new History();
    const memory = await reviewMemory({ base: brief.change?.base });
    Object.assign(history, { brief, reviewers, memory });
    for (const finding of memory.last.findings) history.earlier.set(finding.id, finding);
    const dismissals = Object.entries(memory.dismissed).map(([id, entry]) => ({ id, ...entry }));
    const entries = [...dismissals, ...history.earlier.values()];
    const isGone = (file) =>
      tools.ls({ path: file }).then(
        () => false,
        () => true,
      );
    const files = [...new Set(entries.map(({ file }) => file).filter(Boolean))];
    const gone = new Map(await Promise.all(files.map(async (file) => [file, await isGone(file)])));
    history.known = entries.map((entry) => ({ ...entry, fileIsGone: gone.get(entry.file) }));
    return history;
  }

  /** A fingerprint of all that a reviewer's finding rests on. */
  async basisOf({ file, cause, reviewer }) {
    const { files, shared, rulesFor } = this.brief;
    const versions = [file, cause].map((path) => files.get(path)?.version);
    const values = [[versions, this.reviewers.get(reviewer)?.version, shared.instructions, await rulesFor(cause)]];
    return (await fingerprints({ values }))[0];
  }

  /** Earlier findings on lines that no finding has now, at their present place. `isUnchanged` if nothing explains that. */
  async *unrepeated(clusters) {
    const repeated = new Set(clusters.flatMap(({ known }) => known.map(({ id }) => id)));
    for (const finding of this.earlier.values()) {
      if (repeated.has(finding.id) || !this.brief.files.has(finding.cause)) continue;
      if (!this.reviewers.has(finding.reviewer) || this.memory.dismissed[finding.id]) continue;
      const isUnchanged = finding.basis === (await this.basisOf(finding));
      const rows = finding.is_removed ? null : await rowsOf(finding.file);
      const place = finding.is_removed ? {} : locate(finding.evidence, finding.line, rows ?? []);
      const { proof, fix, earlier, ...claim } = finding;
      if (place) yield { claim: { ...claim, ...place }, proof, isUnchanged };
      else finding.linesAreGone = true;
    }
  }

  /** One finding for each fault, with its id and status, and the duplicates that it stands for. */
  name(faults) {
    const taken = new Set(this.known.map(({ id }) => id));
    const claimed = new Set();
    const claim = (entries) => {
      const id = entries.find(({ id }) => !claimed.has(id))?.id;
      for (const entry of entries) claimed.add(entry.id);
      return id;
    };
    const ids = faults.map(({ known }) => claim(known));
    this.claimed = claimed;

    return faults.map(({ members, known }, index) => {
      const [finding, ...duplicates] = firstOf(members);
      // The faulty line itself may have been edited. A dismissal does not follow it there: the new line may be wrong.
      const isReworked = (old) => old.linesAreGone && old.file === finding.file && saysTheSame(old, finding, 0.6);
      const reworked = () => [...this.earlier.values()].filter((old) => !claimed.has(old.id) && isReworked(old));
      const id = ids[index] ?? claim(reworked().slice(0, 1)) ?? newId(finding, taken);
      const dismissal = known.map((entry) => this.memory.dismissed[entry.id]).find(Boolean);
      const reviewers = members.flatMap(({ reviewer, also_by }) => [reviewer, ...also_by]);
      const elsewhere = duplicates.filter(({ file, line }) => file !== finding.file || line !== finding.line);
      const named = {
        ...finding,
        id,
        anchors: [...new Set([finding, ...duplicates].flatMap(({ anchors }) => anchors))].slice(0, MOST_ANCHORS),
        status: this.earlier.has(id) ? "open" : "new",
        also_by: [...new Set(reviewers)].filter((name) => name !== finding.reviewer),
        also_at: [...new Set(elsewhere.map(({ file, line }) => `${file}:${line}`))],
        dismissal: (dismissal ?? this.memory.dismissedHere[id])?.reason ?? "",
      };
      if (dismissal) named.status = "dismissed";
      return { finding: named, duplicates };
    });
  }

  /** The earlier findings that are no more, and those that this review cannot speak for. Call it after `name`. */
  settle(wasReviewed) {
    const left = [...this.earlier.values()].filter(({ id }) => !this.claimed.has(id) && !this.memory.dismissed[id]);
    const isFixed = (finding) => this.reviewers.has(finding.reviewer) && wasReviewed(finding);
    return {
      fixed: left
        .filter(isFixed)
        .map(({ proof, fix, earlier, linesAreGone, ...finding }) => ({ ...finding, status: "fixed" })),
      not_rechecked: left.filter((finding) => !isFixed(finding)).map(({ linesAreGone, ...finding }) => finding),
    };
  }
}
