"""Finds the class of each image in a folder, from its subfolder or from its name."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

# Pillow needs a plug-in for HEIC. It is listed so that such photos are reported, not skipped.
_SUFFIX = re.compile(
    r"\.(png|jpe?g|jpe|jfif|jp2|gif|bmp|tiff?|tga|webp|avif|hei[cf]|p[bgnp]m)", re.I
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")

# What file managers add to a duplicate, in the commonest languages.
_COPY = "(?:copy|kopie|copie|copia|cópia|копия|コピー|副本|複製|拷貝|복사본|사본)"
_COPY_MARK = re.compile(
    rf"^(?:copy (?:\(\d+\) )?of |コピー (?:\(\d+\) )?[-～~] )"
    rf"|(?:\s?[(（](?:\d+|(?:\w+ )?{_COPY}(?: \d+)?)[)）]"
    rf"|(?:[-—_\s]+|の|的){_COPY}(?: ?\d+)?)+$",
    re.I,
)
_GAP = r"[-_.\s＿－]"
_DATE = rf"(?:19|20)\d\d(?:-\d\d-\d\d|\d{{4}}[-_]\d{{6}})(?:{_GAP}|\d|at|T|[AP]M)*"  # and time
_NUMBER_LAST = re.compile(rf"(.+?){_GAP}+(?:{_DATE}|\d+)|(.+)[_＿][^_＿]*|(.*\D)\d+")
_WORD_LAST = re.compile(rf"(?:(\D+?){_GAP}*(?=\d+{_GAP}))?(\d[-_\d]*?){_GAP}*((?!{_GAP})\D+)")

_SPLITS = [
    re.compile(rf"(?<![a-z])(?:{english})(?:sets?|data|images|imgs)?(?![a-z])|{japanese}")
    for english, japanese in (
        ("train|training", "訓練|学習|トレーニング"),
        ("tests?|testing", "テスト"),
        ("val|valid|validation|dev|eval|evaluation|holdout", "検証|評価|バリデーション"),
    )
]
_NO_CLASS = re.compile(
    r"images?|imgs?|dsc[fn]?|_?mg|pxl|masks|labels|annotations|thumbnails|screen ?shot"
    r"|スクリーンショット",
    re.I,
)


def labelled(root: Path, known: Collection[str]) -> dict[Path, str]:
    """The images under `root` in a fixed order, each with the name of its class.

    `known` holds the classes that the user has named, if any. They settle what is ambiguous.
    """
    if not root.is_dir():
        raise FileNotFoundError(f"ImageFolder: {root} is not a folder")
    loose, folders = _contents(root)
    if not loose and not folders:
        raise ValueError(f"ImageFolder: there are no images in {root}")
    nested = [path for paths in folders.values() for path in paths]
    by_folder = len(nested) >= len(loose)
    if skipped := (loose if by_folder else nested):
        _warn(
            f"labels come from {'subfolders' if by_folder else 'file names'}, which leaves out "
            f"{len(skipped)} images, such as {skipped[0]}"
        )
    if by_folder and len(folders) == 1 and _is_wrapper(*next(iter(folders.items())), known):
        return labelled(next(iter(folders)), known)
    names = _by_folder(folders, known) if by_folder else _by_name(loose, known)
    if not known:
        _check_classes(root, sorted(set(names.values())), folders if by_folder else {})
    return names


def composed(name: str) -> str:
    """macOS stores "é" as two characters."""
    return unicodedata.normalize("NFC", name)


def _warn(message: str) -> None:
    warnings.warn(f"ImageFolder: {message}", stacklevel=2)


def _contents(root: Path) -> tuple[list[Path], dict[Path, list[Path]]]:
    """The images that lie in `root` itself, and those below each of its subfolders."""

    def is_visible(path: Path) -> bool:
        parts = path.relative_to(root).parts
        return not any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in parts)

    def images(paths: list[Path]) -> list[Path]:
        return [
            p for p in paths if _SUFFIX.fullmatch(p.suffix) and is_visible(p) and not p.is_dir()
        ]

    entries = sorted(filter(is_visible, root.iterdir()))
    below = {folder: images(sorted(folder.rglob("*"))) for folder in entries if folder.is_dir()}
    return images(entries), {folder: paths for folder, paths in below.items() if paths}


def _is_wrapper(folder: Path, paths: list[Path], known: Collection[str]) -> bool:
    """Whether an only subfolder holds the dataset, as after unpacking, and is not its one class."""
    if known:
        return composed(folder.name) not in known
    return len({path.parent for path in paths} - {folder}) > 1 or len(_classes_shown(paths)) > 1


def _by_folder(folders: dict[Path, list[Path]], known: Collection[str]) -> dict[Path, str]:
    names = {folder: composed(folder.name) for folder in folders}
    for folder, name in names.items():
        original = _COPY_MARK.sub("", name)
        if original != name and original in names.values() and name not in known:
            _warn(f"{name!r} counts as a copy of {original!r}. To keep it apart, pass classes=")
            names[folder] = original
    return {path: names[folder] for folder, paths in folders.items() for path in paths}


def _check_classes(root: Path, classes: list[str], folders: dict[Path, list[Path]]) -> None:
    """Refuse classes that are the parts of a dataset, and warn of others that look wrong."""
    cure = "If these are the classes, name them in classes="
    splits = list(filter(_splits_in, classes))
    if _are_parts(classes):
        raise ValueError(f"ImageFolder: {root} holds the parts {splits}: give one's folder. {cure}")
    inside = {
        folder: {path.relative_to(folder).parts[0] for path in paths if path.parent != folder}
        for folder, paths in folders.items()
    }
    nesting = [folder for folder, below in inside.items() if len(below) > 1]
    has_most = len(nesting) == 1 and 2 * len(folders[nesting[0]]) > sum(map(len, folders.values()))
    wrappers = [folder for folder in nesting if has_most or composed(folder.name) in splits]
    held = [inside[folder] or _classes_shown(paths) for folder, paths in folders.items()]
    shared = sorted(set.intersection(*held)) if len(held) > 1 else []
    if wrappers:
        doubt = f"{wrappers[0]} counts as one class. To learn its subfolders, give that folder"
    elif _are_parts(shared):
        doubt = f"each class holds the parts {shared[:4]}, which are mixed. Give each part a folder"
    elif len(shared) > 1:
        doubt = (
            f"the classes are {classes[:4]}, but each of them holds {shared[:4]}. To learn those, "
            f"give one subfolder of {root}"
        )
    elif generic := list(filter(_NO_CLASS.fullmatch, classes)):
        doubt = f"{generic} count as classes. Put each class in a subfolder of its own"
    elif alike := _look_alike(classes):
        doubt = f"{alike} look like one class, but count as several. Move them into one subfolder"
    else:
        return
    _warn(f"{doubt}. {cure}")


def _splits_in(name: str) -> set[int]:
    """Which of train, test and validation a name mentions."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return {i for i, split in enumerate(_SPLITS) if split.search(words)}


def _are_parts(names: list[str]) -> bool:
    """Whether these names are mostly those of a dataset's parts."""
    found = list(filter(None, map(_splits_in, names)))
    return len(set().union(*found)) > 1 and 2 * len(found) >= len(names)


def _look_alike(classes: list[str]) -> list[str]:
    """The first names that differ only in case, in outer spaces, or as macOS's "cat 2" does."""
    groups = defaultdict(list)
    for name in classes:
        original = re.sub(r" \d+$", "", name)
        groups[(original if original in classes else name).strip().lower()].append(name)
    return next((group for group in groups.values() if len(group) > 1), [])


def _by_name(paths: list[Path], known: Collection[str]) -> dict[Path, str]:
    found, doubt = _read_names(paths, known)
    names = {}
    for path, name in zip(paths, found, strict=True):
        if name is None:
            raise ValueError(
                f"ImageFolder: the name of {path} shows no class. Name files like "
                f"cat_1{path.suffix}, or put each class in a subfolder"
            )
        names[path] = name
    counts = Counter(names.values())
    spellings = Counter(name.lower() for name in counts)
    if mixed := sorted(name for name, count in spellings.items() if count > 1):
        _warn(
            f"{mixed} occur in upper and lower case, which count as one class. Use subfolders to "
            "keep them apart"
        )
    lone = [name for name, count in counts.items() if count == 1 and re.search(r"\d", name)]
    if doubt and not known:
        _warn(
            f"the names show the classes {sorted(counts)[:4]} or {doubt[:4]}. The first are "
            "taken: choose with classes="
        )
    elif len(lone) > 1 and not known:  # as from cat_0105_1200.png
        _warn(
            f"{len(lone)} classes, such as {lone[0]!r}, have one image each. A class is a file's "
            "name up to its last number: rename the files, or use subfolders"
        )
    return {path: name.lower() if name.lower() in mixed else name for path, name in names.items()}


def _classes_shown(paths: list[Path]) -> set[str]:
    """The classes that the files' names show, if they all show one and these are words."""
    names = _read_names(paths, ())[0]
    classes = {name for name in names if name and not _NO_CLASS.fullmatch(name)}
    numbered = sum(bool(re.search(r"\d", name)) for name in classes)
    return set() if None in names or 2 * numbered > len(names) else classes


def _read_names(paths: list[Path], known: Collection[str]) -> tuple[list[str | None], list[str]]:
    """The class in each name, or None; and the classes of another reading that is as likely."""
    written = list(map(_stem, paths))
    stems = [_COPY_MARK.sub("", stem) for stem in written]
    present = set(stems)
    for i, stem in enumerate(stems):  # macOS names a second "cat_1" "cat_1 2"
        if (match := re.fullmatch(r"(.*\d) \d+", stem)) and match[1] in present:
            stems[i] = match[1]
    names = {
        stem: match[1] or match[2] or match[3]
        for stem in stems
        if (match := _NUMBER_LAST.fullmatch(stem))
    }
    better, doubt = _read_words_after_numbers(set(stems), names, known)
    names |= better
    classes = {*names.values(), *known}
    for stem, whole in zip(stems, written, strict=True):  # "cat (2)", and then "cat" beside it
        if stem and stem not in names and (stem != whole or stem in classes):
            names[stem] = stem
    return [names.get(stem) for stem in stems], doubt


def _read_words_after_numbers(
    stems: set[str], usual: dict[str, str], known: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """Read names such as 1_cat, img_1_cat and cat_1_flipped, by which of their fields varies."""
    readings: dict[str, dict[str, str]] = defaultdict(dict)
    for stem in stems:
        if match := _WORD_LAST.fullmatch(stem):
            readings["front"][stem], readings["back"][stem] = match[1] or "", match[3]
            readings["number"][stem] = usual.get(stem, match[2])
    fronts, numbers, backs = (set(readings[key].values()) for key in ("front", "number", "back"))
    count = len(readings["back"])
    others = {name for stem, name in usual.items() if stem not in readings["back"]}
    for reading in readings.values():
        if known and set(reading.values()) <= set(known):
            return reading, []
    if "" not in fronts and (len(fronts) > 1 or fronts <= others):
        both_vary = 1 < len(backs) < count and not fronts <= others
        return readings["front"], sorted(backs) * both_vary
    if others and numbers <= others:  # 7_15 and 7_left
        return {}, []
    if len(backs) == count and len(numbers) < count and not backs <= others:  # 0_ab, 0_cd
        return {}, []
    if len(backs) == 1 and fronts != {""}:  # class1_left and class2_left
        return {}, []
    return readings["back"], sorted(numbers) * (1 < len(numbers) < count)


def _stem(path: Path) -> str:
    stem = composed(path.stem).strip()
    while _SUFFIX.fullmatch(suffix := Path(stem).suffix):  # typed where Windows hides the real one
        stem = stem.removesuffix(suffix)
    return stem
