// Loaded into a surveyed server under Node, so that it reaches only the survey's mock and database.

const { ChildProcess } = require("node:child_process");
const dgram = require("node:dgram");
const dns = require("node:dns");
const { Module, syncBuiltinESMExports } = require("node:module");
const net = require("node:net");

const [mock, database] = [process.env.SURVEY_MOCK_PORT, process.env.SURVEY_DATABASE_PORT].map(Number);

function refuse() {
  throw Object.assign(new Error("The survey allows only its mock and its database"), { code: "ENOSYS" });
}

const load = Module.prototype.require;
Module.prototype.require = function (name) {
  return name === process.env.SURVEY_UNBUILT ? {} : load.call(this, name);
};

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [first, ...rest] = Array.isArray(given[0]) ? given[0] : given;
  const options = typeof first === "object" ? first : { port: first };
  const port = Number(options.port) === database ? database : mock;
  const listener = rest.find((argument) => typeof argument === "function");
  return connect.call(this, { ...options, host: "127.0.0.1", port, path: undefined }, listener);
};

for (const resolver of [dns, dns.promises, dns.Resolver.prototype, dns.promises.Resolver.prototype]) {
  const queries = Object.getOwnPropertyNames(resolver).filter((name) => /^(resolve|reverse)/.test(name));
  for (const name of queries) Object.assign(resolver, { [name]: refuse });
}
const { lookup } = dns;
const promised = dns.promises.lookup;
Object.assign(dns, { lookup: (_name, ...rest) => Reflect.apply(lookup, dns, ["127.0.0.1", ...rest]) });
Object.assign(dns.promises, { lookup: (_name, options) => promised("127.0.0.1", options) });
Object.assign(dgram, { createSocket: refuse });

// A program would not be confined, so each one fails as if it were not installed.
const absent = "/nonexistent/program";
const spawn = Reflect.get(ChildProcess.prototype, "spawn");
Object.assign(ChildProcess.prototype, {
  spawn(options) {
    return spawn.call(this, { ...options, file: absent });
  },
});
const children = require("node:child_process");
const { spawnSync } = children;
Object.assign(children, { execSync: refuse, execFileSync: refuse, spawnSync: () => spawnSync(absent) });
syncBuiltinESMExports();
