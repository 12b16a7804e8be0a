# A tag such as v2.2.0 publishes the image, the command, and the files that clusterctl reads.
name: Release
on:
  push:
    tags: ["v2.*"]
permissions:
  contents: write
jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      # The repository's variable IMAGE names the image without a tag.
      IMAGE: ${{ vars.IMAGE }}:${{ github.ref_name }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - name: Check that the tag is the version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "capz").version')
          test "$GITHUB_REF_NAME" = "v$version" || { echo "::error::Cargo.toml has the version $version"; exit 1; }
      - run: cargo test --locked --workspace
      - run: cargo xtask image
      - run: cargo xtask archive
      - name: Push the image
        env:
          LOGIN: ${{ secrets.REGISTRY_LOGIN }}
        run: skopeo copy --dest-creds "$LOGIN" oci-archive:target/dist/capz-image.tar "docker://$IMAGE"
      - name: Publish
        run: |
          target/release/capz manifests --image "$IMAGE" --repository repository
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes \
            target/dist/capz-*.tar.gz "repository/infrastructure-azure/$GITHUB_REF_NAME"/*
