// `node:sqlite`, without its sessions, authorizers and extensions.

import * as sqlite from "vivarium:sqlite";

const [DETERMINISTIC, DIRECT_ONLY] = [0x800, 0x80000];
const CANNOT_OPEN = 14;
const SAFE = BigInt(Number.MAX_SAFE_INTEGER);
const MAKER = Symbol("maker");

/** What a function of the server's threw, which SQLite cannot carry. */
const thrown = [];

const coded = (Type, code, message) => Object.assign(new Type(message), { code });
const badState = (message) => coded(Error, "ERR_INVALID_STATE", message);
const lacking = (name) => coded(Error, "ENOSYS", `The sandbox's node:sqlite has no ${name}`);

function expect(value, type, name) {
  if (typeof value === type) return value;
  throw coded(TypeError, "ERR_INVALID_ARG_TYPE", `The "${name}" argument must be a ${type}.`);
}

function run(call, address, sql) {
  try {
    return call(address, sql);
  } catch (error) {
    throw thrown.length > 0 ? thrown.splice(0)[0] : error;
  }
}

/** Gives undefined for a value that SQLite has no type for. */
function stored(value) {
  if (value === null || typeof value === "number") return value;
  if (typeof value === "string") return value.toWellFormed();
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (typeof value !== "bigint") return undefined;
  if (BigInt.asIntN(64, value) === value) return value;
  throw coded(TypeError, "ERR_INVALID_ARG_VALUE", "BigInt value is too large to bind.");
}

function narrowed(value) {
  if (typeof value !== "bigint") return value;
  if (value >= -SAFE && value <= SAFE) return Number(value);
  throw coded(RangeError, "ERR_OUT_OF_RANGE", `Value is too large to be represented as a JavaScript number: ${value}`);
}

/** A path from the root, since SQLite knows nothing of the working folder. */
function located(path) {
  if (path instanceof URL) return path.href;
  const text = path instanceof Uint8Array ? new TextDecoder().decode(path) : expect(path, "string", "path");
  if (/^(:memory:$|$|file:(\/|:memory:))/.test(text)) return text;
  if (text.startsWith("file:")) return `file:${encodeURI(process.cwd())}/${text.slice("file:".length)}`;
  return globalThis.require("node:path").resolve(text);
}

function connect(path, { readOnly = false, timeout = 0, enableDoubleQuotedStringLiterals = false }) {
  const address = sqlite.open(path, readOnly);
  try {
    sqlite.execute(address, "PRAGMA schema_version");
  } catch (error) {
    // A database in WAL mode needs memory that programs share, unless one connection keeps it to itself.
    if (error.errcode === CANNOT_OPEN) sqlite.execute(address, "PRAGMA locking_mode = EXCLUSIVE");
  }
  sqlite.configure(address, timeout, enableDoubleQuotedStringLiterals);
  return address;
}

/** An address that is 0 once its statement is finalized, and the set of all its connection's. */
function finalize(handle) {
  sqlite.finalize(handle.address);
  handle.address = 0;
  handle.all.delete(handle);
}

const forgotten = new FinalizationRegistry(finalize);

export class StatementSync {
  #database;
  #handle;
  #options;
  #parameters;
  /** The names of the columns, which are read with the first row of each run. */
  #names;

  constructor(maker, database, handle, options) {
    if (maker !== MAKER) throw coded(TypeError, "ERR_ILLEGAL_CONSTRUCTOR", "Illegal constructor");
    [this.#database, this.#handle, this.#options] = [database, handle, options];
    this.#parameters = sqlite.parameters(handle.address);
    forgotten.register(this, handle);
  }

  get #address() {
    if (this.#handle.address === 0) throw badState("statement has been finalized");
    return this.#handle.address;
  }

  #bind(index, value) {
    const datum = stored(value);
    if (datum === undefined) {
      throw coded(TypeError, "ERR_INVALID_ARG_TYPE", `Provided value cannot be bound to SQLite parameter ${index}.`);
    }
    sqlite.bind(this.#address, index, datum);
  }

  #bindNamed(named) {
    const { allowBareNamedParameters = true, allowUnknownNamedParameters } = this.#options;
    for (const [key, value] of Object.entries(named)) {
      const isIt = (name) => name === key || (allowBareNamedParameters && name?.slice(1) === key);
      const index = this.#parameters.findIndex(isIt) + 1;
      if (this.#parameters.findLastIndex(isIt) + 1 !== index) {
        throw badState(`Cannot create bare named parameter '${key}' because of conflicting names.`);
      }
      if (index > 0) this.#bind(index, value);
      else if (!allowUnknownNamedParameters) throw badState(`Unknown named parameter '${key}'`);
    }
  }

  #start(given) {
    sqlite.reset(this.#address);
    sqlite.clear_bindings(this.#address);
    this.#names = undefined;
    const [first] = given;
    if (typeof first === "object" && first !== null && !ArrayBuffer.isView(first)) this.#bindNamed(given.shift());
    let index = 0;
    for (const value of given) {
      while (/^[:@$]/.test(this.#parameters[index] ?? "")) index++;
      this.#bind(++index, value);
    }
  }

  #next() {
    const row = run(sqlite.step, this.#address);
    if (!row) return undefined;
    const values = this.#options.readBigInts ? row : row.map(narrowed);
    if (this.#options.returnArrays) return values;
    const names = (this.#names ??= sqlite.columns(this.#address).map(([name]) => name));
    const record = Object.create(null);
    for (let index = 0; index < names.length; index++) record[names[index]] = values[index];
    return record;
  }

  #once(given, act) {
    this.#start(given);
    try {
      return act();
    } finally {
      sqlite.reset(this.#handle.address);
    }
  }

  all(...given) {
    return this.#once(given, () => {
      const rows = [];
      for (let row; (row = this.#next());) rows.push(row);
      return rows;
    });
  }

  get(...given) {
    return this.#once(given, () => this.#next());
  }

  run(...given) {
    // A statement commits when it ends, and only a step reports a failure to do so.
    this.#once(given, () => {
      while (run(sqlite.step, this.#address));
    });
    const counts = sqlite.changes(addressOf(this.#database));
    const [changes, lastInsertRowid] = this.#options.readBigInts ? counts : counts.map(Number);
    return { changes, lastInsertRowid };
  }

  iterate(...given) {
    this.#start(given);
    return this.#rows();
  }

  *#rows() {
    try {
      for (let row; (row = this.#next());) yield row;
    } finally {
      sqlite.reset(this.#handle.address);
    }
  }

  columns() {
    return sqlite.columns(this.#address).map(([name, column = null, database = null, table = null, type = null]) => {
      return { __proto__: null, column, database, name, table, type };
    });
  }

  get sourceSQL() {
    return sqlite.texts(this.#address)[0];
  }

  get expandedSQL() {
    return sqlite.texts(this.#address)[1];
  }

  setAllowBareNamedParameters(enabled) {
    this.#options.allowBareNamedParameters = expect(enabled, "boolean", "allowBareNamedParameters");
  }

  setAllowUnknownNamedParameters(enabled) {
    this.#options.allowUnknownNamedParameters = expect(enabled, "boolean", "enabled");
  }

  setReadBigInts(enabled) {
    this.#options.readBigInts = expect(enabled, "boolean", "readBigInts");
  }

  setReturnArrays(enabled) {
    this.#options.returnArrays = expect(enabled, "boolean", "returnArrays");
  }
}

let addressOf;

export class DatabaseSync {
  #path;
  #options;
  #open = 0;
  #statements = new Set();

  static {
    addressOf = (database) => database.#address;
  }

  constructor(path, options = {}) {
    [this.#path, this.#options] = [located(path), { ...expect(options, "object", "options") }];
    if (options.open ?? true) this.open();
  }

  get #address() {
    if (!this.#open) throw badState("database is not open");
    return this.#open;
  }

  get isOpen() {
    return this.#open !== 0;
  }

  get isTransaction() {
    return sqlite.is_in_transaction(this.#address);
  }

  open() {
    if (this.#open) throw badState("database is already open");
    this.#open = connect(this.#path, this.#options);
    this.exec(`PRAGMA foreign_keys = ${this.#options.enableForeignKeyConstraints ?? true}`);
  }

  close() {
    const address = this.#address;
    this.#statements.forEach(finalize);
    sqlite.close(address);
    this.#open = 0;
  }

  [Symbol.dispose]() {
    if (this.#open) this.close();
  }

  exec(sql) {
    run(sqlite.execute, this.#address, expect(sql, "string", "sql").toWellFormed());
  }

  prepare(sql, options) {
    const address = sqlite.prepare(this.#address, expect(sql, "string", "sql").toWellFormed());
    const handle = { address, all: this.#statements };
    this.#statements.add(handle);
    return new StatementSync(MAKER, this, handle, { ...this.#options, ...options });
  }

  location(schema = "main") {
    return sqlite.file_name(this.#address, schema) || null;
  }

  #define(name, options, arity, isAggregate, calculate) {
    const flags = (options.deterministic ? DETERMINISTIC : 0) | (options.directOnly ? DIRECT_ONLY : 0);
    sqlite.define(this.#address, name, options.varargs ? -1 : arity, flags, isAggregate, (given, group) => {
      try {
        const result = stored(calculate(options.useBigIntArguments ? given : given?.map(narrowed), group) ?? null);
        if (result !== undefined) return result;
        throw coded(Error, "ERR_SQLITE_ERROR", "Returned JavaScript value cannot be converted to a SQLite value");
      } catch (error) {
        thrown.push(error);
        throw error;
      }
    });
  }

  function(name, ...rest) {
    const [options, call] = rest.length > 1 ? rest : [{}, rest[0]];
    const arity = expect(call, "function", "function").length;
    this.#define(expect(name, "string", "name"), options, arity, false, (given) => call(...given));
  }

  aggregate(name, options) {
    const { start, step, result = (total) => total } = options;
    const arity = Math.max(expect(step, "function", "options.step").length - 1, 0);
    const totals = new Map();
    this.#define(expect(name, "string", "name"), options, arity, true, (given, group) => {
      const total = totals.has(group) ? totals.get(group) : typeof start === "function" ? start() : start;
      totals.delete(group);
      return given ? void totals.set(group, step(total, ...given)) : result(total);
    });
  }
}

for (const name of [
  ...["applyChangeset", "createSession", "createTagStore", "deserialize", "serialize"],
  ...["enableDefensive", "enableLoadExtension", "loadExtension", "setAuthorizer"],
]) {
  DatabaseSync.prototype[name] = () => {
    throw lacking(name);
  };
}

export async function backup(database, path, { source = "main", target = "main" } = {}) {
  const copy = new DatabaseSync(path);
  try {
    return sqlite.back_up(addressOf(database), source, addressOf(copy), target);
  } finally {
    copy.close();
  }
}

export default { DatabaseSync, StatementSync, backup, constants: {} };
