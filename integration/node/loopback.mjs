// Preloaded into servers that would listen on every interface, to keep them on loopback.
import dns from 'node:dns';
import { Server } from 'node:net';

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  // Without a host the port is bound at once, which some servers count on. A lookup would defer that.
  const lookup = dns.lookup;
  dns.lookup = (address, _, done) => done(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, port, '127.0.0.1', ...rest.filter((argument) => typeof argument === 'function'));
  } finally {
    dns.lookup = lookup;
  }
};
