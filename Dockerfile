# The same image as `cargo xtask image` writes, for those who prefer Docker.
FROM rust:1.95 AS build
WORKDIR /source
COPY . .
RUN cargo rustc --locked --release --package capz --bin capz --no-default-features -- \
    -Ctarget-feature=+crt-static -Clink-arg=-Wl,-z,pack-relative-relocs

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/capz /capz
USER 65532:65532
ENTRYPOINT ["/capz", "manager"]
