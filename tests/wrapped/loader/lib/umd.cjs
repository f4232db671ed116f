(function (factory) {
  if (typeof module === "object") factory(require, exports);
})(function (require, exports) {
  exports.kind = require("./kind.json");
});
