"""Classifies a URL as a file or a page by its path, to avoid fetching files.

A false positive loses a page, while a false negative costs one request, so an ambiguous URL counts as a page.
"""

import re

_FILE_TYPES = {
    extension: file_type
    for file_type, extensions in {
        "an image": "jpg jpeg jfif png apng gif webp avif heic bmp tif tiff ico svg svgz psd eps wmf",
        "an archive": "zip gz tgz bz2 tbz2 xz txz zst tar rar 7z jar war whl",
        "a program": "exe msi dmg pkg deb rpm apk iso bin dll wasm appimage",
        "audio or video": "mp3 wav ogg oga ogv opus flac aac m4a wma mp4 m4v mov avi wmv mkv webm mpg mpeg flv m3u8",
        "a document": "pdf doc docx xls xlsx xlsm ppt pptx pps ppsx odt ods odp rtf epub mobi",
        "a font": "woff woff2 ttf otf eot",
        "a style sheet": "css",
        "a script": "js mjs",
    }.items()
    for extension in extensions.split()
}
# In these directories the last segment is a page title: /wiki/Node.js, /tags/vue.js, /blob/main/logo.png.
_PAGE_DIRECTORY = re.compile(r"/(wiki|blob|blame|tags?|tagged|topics?|category|package|search)/", re.IGNORECASE)
_STATIC_DIRECTORY = re.compile(
    r"/(js|css|scripts?|static|_static|assets|dist|build|lib|vendor|images?|img|media|uploads?|downloads?|files"
    r"|attachments)/",
    re.IGNORECASE,
)
_WIKI_NAMESPACE = re.compile(r"[^:]*[^\W\d](:|%3[Aa])|(%[0-9A-F]{2})+:")
_LIBRARY_NAME = re.compile(
    r"([A-Z][A-Za-z0-9]*|(.*-)?(node|vue|next|nuxt|react|angular|express|three|d3|chart|ember))\.js"
)


def get_file_type(path: str) -> str | None:
    """Return a description such as `an image` for the URL `path`, or None if it may be a page."""
    directory, _, name = path.partition(";")[0].rpartition("/")
    _, dot, extension = name.rpartition(".")
    file_type = _FILE_TYPES.get(extension.lower()) if dot else None
    if file_type is None or _WIKI_NAMESPACE.match(name):
        return None
    if extension == "gz" and "sitemap" in path.lower():
        return None
    directory += "/"
    in_static_directory = _STATIC_DIRECTORY.search(directory) and "/blob/" not in directory
    return (
        None
        if not in_static_directory and (_PAGE_DIRECTORY.search(directory) or _LIBRARY_NAME.fullmatch(name))
        else file_type
    )
