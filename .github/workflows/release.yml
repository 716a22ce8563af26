name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-22.04, platform: linux-x86_64, binary: wakeline }
          - { os: windows-latest, platform: windows-x86_64, binary: wakeline.exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked --features bundled --package wakeline
      - name: Pack
        run: |
          mkdir -p pack/completions
          cp -r "target/release/${{ matrix.binary }}" README.md LICENSE CHANGELOG.md docs jobs sql pack/
          for shell in bash zsh fish powershell; do "pack/${{ matrix.binary }}" completions "$shell" > "pack/completions/$shell"; done
          tar -czf "wakeline-$GITHUB_REF_NAME-${{ matrix.platform }}.tar.gz" -C pack .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: wakeline-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum wakeline-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft wakeline-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
