// Every format of `zlib`, in each of its styles. Encoders may differ in their bytes, so what Node packed is given.

import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import zlib from "node:zlib";

const WORDS = "Geckos klettern überall. ".repeat(40);
const PACKED = {
  brotliDecompress: "1b0f04f8454f96ea4352aa923189b1d1aba67829b0520803768b5ec4c22efca98f641200",
  zstdDecompress: "28b52ffd601003150100d04765636b6f73206b6c65747465726e20c3bc626572616c6c2e200100ceef6a8e01",
};
const FORMATS = [
  ["gzip", "gunzip"],
  ["deflate", "unzip"],
  ["deflateRaw", "inflateRaw"],
  ["brotliCompress", "brotliDecompress"],
  ["zstdCompress", "zstdDecompress"],
];

const stream = (name) => zlib[`create${name[0].toUpperCase()}${name.slice(1)}`]();

export const given = Object.entries(PACKED).map(
  ([name, packed]) => `${zlib[`${name}Sync`](Buffer.from(packed, "hex"))}`,
);

export const styles = {};
for (const [pack, unpack] of FORMATS) {
  const packed = zlib[`${pack}Sync`](WORDS);
  styles[pack] = {
    isSmaller: packed.length < WORDS.length / 4,
    called: `${await promisify(zlib[unpack])(packed)}`,
    streamed: await text(Readable.from([WORDS, WORDS]).pipe(stream(pack)).pipe(stream(unpack))),
    bounded: await promisify(zlib[unpack])(packed, { maxOutputLength: 9 }).catch((error) => error.code),
    damaged: await promisify(zlib[unpack])(Buffer.alloc(9, 0xff)).catch(() => "refused"),
  };
}

const packing = new Blob([WORDS]).stream().pipeThrough(new CompressionStream("gzip"));
export const web = await new Response(packing.pipeThrough(new DecompressionStream("gzip"))).text();
export const checksum = zlib.crc32(WORDS);

// Chat gateways keep one stream open, and flush it after each message.
const [deflate, inflate] = [zlib.createDeflate(), zlib.createInflate({ flush: zlib.constants.Z_SYNC_FLUSH })];
deflate.pipe(inflate);
export const messages = [];
for (const message of ["first", "second"]) {
  const arrived = new Promise((resolve) => inflate.once("data", resolve));
  deflate.write(message);
  deflate.flush(zlib.constants.Z_SYNC_FLUSH);
  messages.push(`${await arrived}`);
}
