name: Packages

on:
  pull_request:
    paths: [.github/workflows/packages.yml, CMakeLists.txt, cmake/**, cpp/**, pyproject.toml]
  release:
    types: [published]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  # Built from the sdist, which verifies that it is complete.
  wheels:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: sdist
      - run: tar --extract --strip-components=1 --file gaitsdk-*.tar.gz
        shell: bash
      - uses: pypa/cibuildwheel@v4.4.0
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.runner }}
          path: wheelhouse/*.whl

  # Disabled until the repository variable is set: see docs/building.md.
  publish:
    if: github.event_name == 'release' && vars.PUBLISH_TO_PYPI == 'true'
    needs: [sdist, wheels]
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
