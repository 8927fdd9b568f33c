#!/bin/sh
# Prints the version of this checkout: its tag, or else the last tag with the
# commit's time, so that package managers take a later commit for an upgrade.
set -eu
cd "$(dirname "$0")/../.."

if [ ! -e .git ] || ! commit=$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=%cd.%h); then
	echo 0.0.0+unknown
	exit
fi
tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null) || tag=
version=${tag:-v0.0.0}
if [ -n "$(git status --porcelain --untracked-files=no)" ]; then
	version=$version+git$commit.dirty
elif [ -z "$tag" ] || [ "$(git rev-list --count "$tag..")" != 0 ]; then
	version=$version+git$commit
fi
echo "${version#v}"
