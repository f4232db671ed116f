import { registered } from "../lib/registry.js";

registered.push("greeter");
