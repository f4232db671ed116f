// Looks up localhost, says hello to its PORT, and reads to the end.

import { lookup } from "node:dns/promises";
import net from "node:net";
import { text } from "node:stream/consumers";

export const { address } = await lookup("localhost", 4);
export const heard = await text(net.connect(Number(process.env.PORT), "localhost").end("hello\n"));
