# This file has not been built or run. See docs/deployment.md. From the root of the repository:
#
#	docker build -f examples/deploy/Dockerfile -t caddy-mcp-gateway .

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/caddy ./cmd/caddy

# Node is for the stdio servers. The gateway itself needs only /bin/sh and CA certificates.
FROM node:24-slim
RUN apt-get update \
	&& apt-get install -y --no-install-recommends ca-certificates tini \
	&& rm -rf /var/lib/apt/lists/* \
	&& useradd --system --user-group --home-dir /var/lib/caddy caddy \
	&& install -d -o caddy -g caddy -m 0700 /var/lib/caddy /var/log/mcp /run/caddy
# Installed as root, so that no server can change another's code.
RUN npm install --global @modelcontextprotocol/server-memory@2026.8.31
COPY --from=build /out/caddy /usr/local/bin/caddy
COPY examples/deploy/Caddyfile /etc/caddy/Caddyfile

# Under Docker's default seccomp profile, nothing would keep a stdio server from the admin socket.
ENV MCP_ADMIN=off
USER caddy
WORKDIR /var/lib/caddy
VOLUME /var/lib/caddy /var/log/mcp
EXPOSE 80 443 443/udp

# tini collects the orphans of stdio servers, and passes SIGTERM to Caddy alone.
ENTRYPOINT ["tini", "--"]
CMD ["caddy", "run", "--config", "/etc/caddy/Caddyfile"]
