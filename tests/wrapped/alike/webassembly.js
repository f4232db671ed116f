// A WebAssembly module that doubles the first word of its memory, and passes that to its import.

const SECTIONS = {
  header: "0061736d 01000000",
  types: "01 0a 02 60017f017f 6000017f",
  imports: "02 07 01 0161 0162 0000",
  functions: "03 02 01 01",
  memories: "05 03 01 0001",
  exports: "07 09 02 0166 0001 016d 0200",
  code: "0a 0e 01 0c 00 4100 280200 4102 6c 1000 0b",
};

const bytes = Buffer.from(Object.values(SECTIONS).join("").replaceAll(" ", ""), "hex");
const { instance } = await WebAssembly.instantiate(bytes, { a: { b: (word) => word + 1 } });
new Int32Array(instance.exports.m.buffer)[0] = 20;
export const answer = instance.exports.f();
export const verdicts = [bytes, bytes.subarray(1)].map((module) => WebAssembly.validate(module));
