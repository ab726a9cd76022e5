"""The header and the source: alone, or with an example in the form that an IDE or SDK installs."""

import io
import zipfile
from collections.abc import Callable, Mapping

from edgednn.deploy.standalone.sources import Sources
from edgednn.files import signature_bytes

_LIBRARY_PROPERTIES = """\
name={name}
version=1.0.0
author=edgednn
maintainer=edgednn
sentence=A neural network in plain C.
paragraph=Written by edgednn export. It needs no other library.
category=Data Processing
url=
architectures=*
includes={name}.h
"""
_COMPONENT = """\
idf_component_register(SRCS "{name}.c" INCLUDE_DIRS "include")
# Whatever the project's setting: the default, -Og, makes the kernels several times slower.
target_compile_options(${{COMPONENT_LIB}} PRIVATE -O2)
"""
_EXAMPLE_PROJECT = """\
cmake_minimum_required(VERSION 3.16)
get_filename_component(EXTRA_COMPONENT_DIRS "${{CMAKE_CURRENT_LIST_DIR}}/../.." ABSOLUTE)
include($ENV{{IDF_PATH}}/tools/cmake/project.cmake)
project({name}_example)
"""
_EXAMPLE_MAIN = 'idf_component_register(SRCS "main.c")\n'


def plain(sources: Sources) -> dict[str, bytes]:
    return _encoded({f"{sources.name}.h": sources.header, f"{sources.name}.c": sources.source})


def arduino_library(sources: Sources) -> dict[str, bytes]:
    name, content = sources.name, io.BytesIO()
    members = {
        "library.properties": _LIBRARY_PROPERTIES.format(name=name),
        f"src/{name}.h": sources.header,
        f"src/{name}.c": sources.source,
        f"examples/{name}_example/{name}_example.ino": sources.render("arduino_example.ino.jinja"),
    }
    with zipfile.ZipFile(content, "w") as archive:
        for member, text in members.items():
            # Without a date, so that the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{name}/{member}"), text, zipfile.ZIP_DEFLATED)
        # The signature that writing appends becomes the archive's comment.
        archive.comment = room = bytes(signature_bytes(".zip"))
    return {f"{name}.zip": content.getvalue()[: -len(room)]}


def esp_idf_component(sources: Sources) -> dict[str, bytes]:
    name = sources.name
    files = {
        f"include/{name}.h": sources.header,
        f"{name}.c": sources.source,
        "CMakeLists.txt": _COMPONENT.format(name=name),
        "examples/run/CMakeLists.txt": _EXAMPLE_PROJECT.format(name=name),
        "examples/run/main/CMakeLists.txt": _EXAMPLE_MAIN,
        "examples/run/main/main.c": sources.render("esp_idf_example.c.jinja"),
    }
    return _encoded({f"{name}/{path}": text for path, text in files.items()})


def _encoded(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {path: text.encode() for path, text in texts.items()}


# Each gives the files' contents, by their paths within the output folder.
PACKAGES: dict[str, Callable[[Sources], dict[str, bytes]]] = {"arduino": arduino_library, "esp-idf": esp_idf_component}
