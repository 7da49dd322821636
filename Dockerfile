# Alpine's Rust links statically on both amd64 and arm64, so the final image needs nothing else.
FROM docker.io/library/rust:1.100-alpine AS compile
RUN apk add --no-cache musl-dev ca-certificates
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin k8s-rightsizer \
 && install -D target/release/k8s-rightsizer /out/k8s-rightsizer \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=compile /out/ /
USER 65532:65532
WORKDIR /work
ENTRYPOINT ["/k8s-rightsizer"]
CMD ["--help"]
