# Pushing a tag such as v0.2.0 tests that commit, and then publishes it. See docs/node-test.md#releases.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  VERSION: ${{ github.ref_name }}
  REGISTRY: ${{ vars.REGISTRY }}
  GOTOOLCHAIN: local

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    outputs:
      go: ${{ steps.go.outputs.go-version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the registry and the chart's version
        run: |
          : "${REGISTRY:?set this repository variable to the host of its container registry}"
          for line in "version: ${VERSION#v}" "appVersion: $VERSION"; do
            if ! grep --quiet --line-regexp --fixed-strings "$line" manifests/chart/Chart.yaml; then
              echo "manifests/chart/Chart.yaml must say \"$line\"" >&2
              exit 1
            fi
          done
      # go.mod names the oldest Go that builds the project. A release needs the fixes of that series' newest patch.
      - name: Choose Go
        id: series
        run: awk '$1 == "go" { split($2, part, "."); print "go=" part[1] "." part[2] ".x" }' go.mod >>"$GITHUB_OUTPUT"
      - uses: actions/setup-go@v5
        id: go
        with:
          go-version: ${{ steps.series.outputs.go }}
          check-latest: true
      - run: make vulncheck
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update
      - run: .ci/run

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: ${{ needs.test.outputs.go }}
          # What is published is built from source alone.
          cache: false
      - name: Name the image
        run: echo "REPOSITORY=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Build the archives and the image
        run: make dist image IMAGE="$REPOSITORY:$VERSION" IMAGE_PLATFORMS='linux/amd64 linux/arm64'
      - name: Package the chart, with the published image as its default
        run: |
          cp -r manifests/chart "$RUNNER_TEMP/chart"
          sed -i "s|^  repository: breakwater\$|  repository: $REPOSITORY|" "$RUNNER_TEMP/chart/values.yaml"
          helm package "$RUNNER_TEMP/chart" --destination dist
          helm template "dist/breakwater-${VERSION#v}.tgz" --kube-version 1.34.0 | grep --fixed-strings "image: \"$REPOSITORY:$VERSION\""
          cd dist
          sha256sum breakwater-image.tar "breakwater-${VERSION#v}.tgz" >>checksums.txt
          sha256sum --check checksums.txt
      - name: Push the image and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy --all oci-archive:dist/breakwater-image.tar "docker://$REPOSITORY:$VERSION"
          helm push "dist/breakwater-${VERSION#v}.tgz" "oci://$REPOSITORY/charts"
      # This comes last, so that a release never names an image that is not there.
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          {
            echo "\`helm install breakwater oci://$REPOSITORY/charts/breakwater --version ${VERSION#v} -n breakwater --create-namespace\`"
            awk '/^## / { releases++; next } releases == 1' CHANGELOG.md
          } >"$RUNNER_TEMP/notes.md"
          gh release create "$VERSION" "${flags[@]}" dist/* --notes-file "$RUNNER_TEMP/notes.md"
