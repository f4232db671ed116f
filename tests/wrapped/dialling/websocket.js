// Sends TOKEN to the WebSocket at ADDRESS, and keeps what arrives until that closes.

import { once } from "node:events";

const socket = new WebSocket(process.env.ADDRESS, { headers: { authorization: process.env.TOKEN } });
socket.binaryType = "arraybuffer";
socket.onopen = () => socket.send("Grüße");
export const heard = [];
socket.onmessage = ({ data }) => heard.push(typeof data === "string" ? data : [...new Uint8Array(data)]);
export const [{ code, reason }] = await once(socket, "close");
