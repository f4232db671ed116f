// `os`. The runtime takes the home and the temporary folder from HOME and TMPDIR, which the host sets.

import { extend, runtime } from "./runtime.js";

export function os() {
  const os = runtime("os");
  function userInfo({ encoding = "utf8" } = {}) {
    const text = (value) => (encoding === "buffer" ? Buffer.from(value) : value);
    const [username, homedir] = [process.env.USER ?? "server", os.homedir()].map(text);
    return { uid: process.getuid(), gid: process.getgid(), username, homedir, shell: null };
  }
  return extend(os, { platform: () => process.platform, type: () => "Linux", userInfo });
}
