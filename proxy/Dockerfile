# The context holds the static binary: `make images`, or `make build && docker build -f proxy/Dockerfile bin`.
FROM scratch
COPY rota-proxy /rota-proxy
USER 65532:65532
ENTRYPOINT ["/rota-proxy"]
