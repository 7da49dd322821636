name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Lint and test
        # The test cluster's node needs root.
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" bash -c 'git config --global safe.directory "$PWD" && .ci/run && scripts/check-installs'

  binaries:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {runner: macos-latest, target: x86_64-apple-darwin}
          - {runner: macos-latest, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: |
          rustup default "$(sed -n 's/^version=//p' scripts/with-rust)"
          test "v$(cargo pkgid | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
          rustup target add "$TARGET"
          cargo build --release --locked --target "$TARGET"
          tar -C "target/$TARGET/release" -czf "k8s-rightsizer-$TARGET.tar.gz" k8s-rightsizer
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: "*.tar.gz"

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Publish the image, the chart and the binaries
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --push -t "$image:$version" .
          sed -i "s|^  repository: .*|  repository: $image|" helm/values.yaml
          helm package helm --version "$version" --app-version "$version" -d dist
          helm push dist/*.tgz "oci://${image%/*}/charts"
          (cd dist && sha256sum ./*gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
