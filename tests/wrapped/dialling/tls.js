// Asks for TLS in the middle of a connection to PORT, as a database's client does. AUTHORITY may have a root to trust.

import { once } from "node:events";
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";

const socket = net.connect(Number(process.env.PORT), "localhost");
socket.write("STARTTLS\n");
await once(socket, "data");
const secure = tls.connect({ socket, servername: "localhost", ca: process.env.AUTHORITY });
await once(secure, "secureConnect");
export const agreed = [secure.authorized, secure.getProtocol()];
const copy = { ...secure.getPeerCertificate() };
export const fits = ["localhost", "other.invalid"].map((name) => !tls.checkServerIdentity(name, copy));
secure.write(`${"long ".repeat(40_000)}hello\n`);
export const heard = await text(secure);
