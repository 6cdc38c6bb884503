# The backend of the demo and the kind tests. `make images` builds it.
FROM scratch
COPY rota-backend /rota-backend
USER 65532:65532
ENTRYPOINT ["/rota-backend"]
