# The page is compiled in, so that the compiler needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Page/Page.html)
file(READ Page/Page.html page)
file(CONFIGURE OUTPUT Page.html.inc CONTENT "R\"page(@page@)page\"" @ONLY)

partita_library(PartitaDriver LINK CLI11::CLI11 PartitaBuild PartitaEmit PartitaExport PartitaFiles PartitaImport
       PartitaInspect PartitaModel PartitaPipeline PartitaSearch)
set_source_files_properties(Flags/Options.cpp PROPERTIES COMPILE_DEFINITIONS PARTITA_VERSION="${PROJECT_VERSION}")
