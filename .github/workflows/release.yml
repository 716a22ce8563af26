name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.100"
  # Git's own Perl lacks modules that OpenSSL's build needs. Only Windows builds OpenSSL.
  OPENSSL_SRC_PERL: C:/Strawberry/perl/bin/perl.exe

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary runs only where the C library is as new as where it was built.
          - { os: ubuntu-24.04, container: "rust:1.100-bookworm" }
          - { os: ubuntu-24.04-arm, container: "rust:1.100-bookworm" }
          - { os: macos-26 }
          - { os: windows-2025 }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: scripts/package
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.os }}
          path: dist/*
          if-no-files-found: error

  # A draft of whatever was built, so that one platform's failure does not cost the others their release.
  publish:
    needs: package
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum wakeline-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft wakeline-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
