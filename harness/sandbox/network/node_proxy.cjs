// Sends fetch() through the sandbox's proxy, in the versions of Node that ignore NODE_USE_ENV_PROXY.
"use strict";

const proxy = process.env.HTTPS_PROXY;

// undici, which implements fetch(), takes this function in place of its own way to connect.
function connect({ hostname, port, protocol, servername }, done) {
  const host = hostname.replace(/^\[|\]$/g, "");
  const number = Number(port) || (protocol === "https:" ? 443 : 80);
  const net = require("node:net");
  const finish = (socket) => {
    if (protocol !== "https:") return done(null, socket);
    const name = servername || (net.isIP(host) ? undefined : host);
    const secure = require("node:tls").connect({ socket, host, servername: name });
    secure.once("error", done).once("secureConnect", () => done(null, secure.off("error", done)));
  };
  if ((process.env.NO_PROXY || "").split(",").includes(host)) {
    const socket = net.connect(number, host);
    return socket.once("error", done).once("connect", () => finish(socket.off("error", done)));
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${number}`;
  const request = require("node:http").request(proxy, { method: "CONNECT", path, agent: false });
  request.once("error", done).once("connect", (answer, socket) => {
    if (answer.statusCode === 200) return finish(socket);
    socket.destroy();
    done(new Error(`the proxy answered ${answer.statusCode} for ${path}`));
  });
  request.end();
}

if (proxy && typeof fetch === "function" && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  const direct = fetch;
  const dispatcher = Symbol.for("undici.globalDispatcher.1");
  let isSet = false;
  globalThis.fetch = function fetch(...parts) {
    // A dispatcher of another class is one that the program chose, and is left alone.
    if (!isSet) {
      isSet = true;
      new Headers(); // This loads undici, which makes its default dispatcher.
      const Agent = globalThis[dispatcher].constructor;
      if (Agent.name === "Agent") globalThis[dispatcher] = new Agent({ connect });
    }
    return direct(...parts);
  };
}
