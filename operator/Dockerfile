# The context holds the static binary: `make images`, or `make build && docker build -f operator/Dockerfile bin`.
FROM scratch
COPY rota-operator /rota-operator
USER 65532:65532
ENTRYPOINT ["/rota-operator"]
