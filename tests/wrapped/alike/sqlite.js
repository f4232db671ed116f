// `node:sqlite`, on a file in the folder that SCRATCH names.

import { DatabaseSync } from "node:sqlite";

const file = `${process.env.SCRATCH}/geckos.db`;
const failure = async (act) => act();
const described = ({ code, errcode, message }) => ({ code, errcode, message });

const writer = new DatabaseSync(file);
writer.exec("CREATE TABLE geckos (id INTEGER PRIMARY KEY, name TEXT UNIQUE, grams REAL, photo BLOB)");
const insert = writer.prepare("INSERT INTO geckos (name, grams, photo) VALUES (:name, :grams, ?)");
export const inserted = insert.run({ name: "Zoë", grams: 61.5 }, Uint8Array.of(0, 255));
export const repeated = await failure(() => insert.run({ name: "Zoë", grams: 1 }, null)).catch(described);

writer.exec("BEGIN IMMEDIATE; DELETE FROM geckos");
const second = new DatabaseSync(file);
export const locked = await failure(() => second.exec("BEGIN IMMEDIATE")).catch(described);
writer.exec("ROLLBACK");
for (const database of [writer, second]) database.close();

const reader = new DatabaseSync(file, { readOnly: true });
reader.function("twice", (value) => value * 2);
export const rows = reader.prepare("SELECT *, twice(grams), json_array(name), sqrt(16) FROM geckos").all();
export const refused = await failure(() => reader.exec("DELETE FROM geckos")).catch(described);

const journalled = new DatabaseSync(`${process.env.SCRATCH}/notes.db`);
journalled.exec("CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('climbs glass')");
journalled.exec("PRAGMA journal_mode = WAL");
journalled.exec("INSERT INTO notes VALUES ('licks glass'), ('sleeps')");
export const found = [...journalled.prepare("SELECT body FROM notes WHERE notes MATCH ?").iterate("glass")];
journalled.close();
