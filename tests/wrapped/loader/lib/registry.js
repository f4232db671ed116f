/** A plug-in that had its own copy of this module would leave the server's list empty. */
export const registered = [];
