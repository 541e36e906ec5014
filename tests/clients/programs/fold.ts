import { parseOddEvent, readToolCalls, type Frame, type Tools } from "./odd/kizuna.js";

export function fold(cases: { events: Frame[] }[]) {
  return cases.map(({ events }) => {
    const rows = readToolCalls(events.map(parseOddEvent));
    return {
      typed: rows.map((row) => row.name !== "unknown"),
      rows: rows.map((row) => {
        if (!("rawName" in row)) return row;
        const { rawName, ...rest } = row;
        return { ...rest, name: rawName };
      }),
    };
  });
}

export function types(odd: Tools["odd.class"]["output"]) {
  const texts: string[] = [odd.names.class, odd.names["kebab-name"], odd.names["1st"], odd.tree.label];
  const level: -1 | 0 | 1 = odd.level;
  const child: string | undefined = odd.tree.child?.label;
  // @ts-expect-error It may be null.
  const nullable: number = odd.nullable;
  // @ts-expect-error It may be absent.
  const optional: boolean = odd.optional;
  // @ts-expect-error It is no choice.
  odd.choices.push("other");
  return [texts, level, child, nullable, optional, odd.pets.map((pet) => ("tricks" in pet ? pet.tricks : 0))];
}
