// The baseline of the review benchmark: one reviewer gets all the files in one task.
import { shape } from "./lib/work.js";
import { quoted } from "./lib/text.js";

export const meta = { description: "Reviews all cases in one task" };

const files = await tools.glob("cases/*.py");
const texts = await Promise.all(files.map(async (file) => `${file}:\n${quoted(await tools.readFile(file))}`));
const finding = shape({ file: { enum: files }, explanation: { type: "string", maxLength: 100 } });
await task({
  subagentType: "security",
  description: `${texts.join("\n")}\n\nReview these files. For each real fault give the file and a short explanation.`,
  responseSchema: shape({ findings: { type: "array", items: finding, maxItems: files.length } }),
});
